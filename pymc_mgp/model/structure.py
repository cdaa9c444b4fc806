"""The part that each variable plays, read from the model's graph.

These rules only choose a route. Whether its answer can be trusted is always measured.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pymc as pm
import pytensor.scalar as ps
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.transforms import ChainedTransform, Ordered, ZeroSumTransform
from pytensor.graph import Apply, Variable, ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.math import Dot
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i

from pymc_mgp.core.arrays import Array
from pymc_mgp.model.layout import Layout

MOST_PARAMETERS = 1000
_FEWEST_GROUPS = 3
# Up to this size a vector is a set of ordinary coefficients or scales, unless shown otherwise.
_SHORT_VECTOR = 10


@dataclass(frozen=True)
class Roles:
    effects: tuple[str, ...]
    """Group effects and other latent values, whose prior is learned or scaled by a parameter."""
    stiff: tuple[str, ...]
    """Continuous variables that change the effects' curvature, such as their scales."""
    discrete: tuple[str, ...]

    @property
    def latent(self) -> tuple[str, ...]:
        return self.effects + self.discrete


def predictive_variables(model: pm.Model) -> list[Variable]:
    """Free variables that nothing depends on, such as missing responses: simulate these last."""
    parents = [x for rv in model.basic_RVs for x in rv.owner.inputs]
    informed = set(ancestors(parents + model.potentials))
    return [
        rv
        for rv in model.free_RVs
        if rv not in informed
        and isinstance(rv.owner.op, RandomVariable)
        and not isinstance(rv.owner.op, FlatRV | HalfFlatRV | CustomDistRV)
        and not isinstance(
            model.rvs_to_transforms[rv], Ordered | ChainedTransform | ZeroSumTransform
        )
        and not set(model.free_RVs).isdisjoint(ancestors(rv.owner.inputs))
    ]


@dataclass(frozen=True)
class _Reach:
    """The free variables that an expression depends on."""

    all: frozenset[str] = frozenset()
    curved: frozenset[str] = frozenset()
    """Those that have passed through a nonlinear function."""
    proportional: frozenset[str] = frozenset()
    """Zero-centred vectors that the expression is a linear function of, with no offset."""


def _kind(node: Apply) -> str:
    op = getattr(node.op, "core_op", node.op)
    scalar_op = getattr(op, "scalar_op", None)
    if isinstance(op, Dot | Einsum) or "Dot" in type(op).__name__:
        return "dot"
    if isinstance(scalar_op, ps.Mul | ps.TrueDiv):
        return "product"
    if scalar_op is None or isinstance(scalar_op, ps.Add | ps.Sub | ps.Neg | ps.Cast | ps.Identity):
        return "linear"
    return "curved"


def _trace(
    model: pm.Model, reach: dict[Variable, _Reach], sizes: dict[str, int]
) -> list[tuple[_Reach, _Reach]]:
    """Fill in ``reach`` for the whole graph; return the pairs of operands that are multiplied."""
    pairs = []
    outputs = [x for rv in model.basic_RVs for x in rv.owner.inputs] + model.potentials
    for node in toposort(outputs, blockers=model.basic_RVs):
        operands = [reach[x] for x in node.inputs if x in reach]
        if not operands or isinstance(node.op, Shape | Shape_i):
            continue
        kind = _kind(node)
        names = frozenset().union(*(x.all for x in operands))
        curved = frozenset().union(*(x.curved for x in operands))
        proportional = frozenset().union(*(x.proportional for x in operands))
        if kind in ("dot", "product"):
            pairs += [(a, b) for a in operands for b in operands if a is not b]
        if kind == "dot" and len(operands) == 1:
            proportional = frozenset(x for x in proportional if sizes[x] > _SHORT_VECTOR)
        if kind == "curved":
            curved, proportional = names, frozenset()
        if kind == "linear" and not all(x.proportional for x in operands):
            proportional = frozenset()
        for output in node.outputs:
            reach.setdefault(output, _Reach(names, curved, proportional))
    return pairs


def find_roles(model: pm.Model, layout: Layout, initial: Sequence[Array]) -> Roles:
    sizes = {slot.name: slot.size for slot in layout}
    free = {rv.name: rv for rv in model.free_RVs if rv.name in sizes}
    constrained = {
        name
        for name, rv in free.items()
        if not isinstance(model.rvs_to_transforms[rv], ZeroSumTransform | Ordered | None)
    }
    centred = {rv.name for rv, value in zip(model.free_RVs, initial) if not value.any()}
    offsets = {
        name for name in (centred & set(free)) - constrained if sizes[name] >= _FEWEST_GROUPS
    }
    reach = {
        rv: _Reach(frozenset({name}), proportional=frozenset({name} & offsets))
        for name, rv in free.items()
    }
    pairs = _trace(model, reach, sizes)
    priors = {name: [reach[x] for x in rv.owner.inputs if x in reach] for name, rv in free.items()}
    parents = {name: set().union(*(x.all for x in prior)) for name, prior in priors.items()}
    discrete = {slot.name for slot in layout if slot.discrete}

    offspring = {name: sum(sizes[x] for x in free if name in parents[x]) for name in free}
    effects = {x for x in free if any(offspring[parent] >= _FEWEST_GROUPS for parent in parents[x])}
    effects |= {name for name in free if name.endswith("_unobserved")}
    for scaled, scale in pairs:
        effects |= {
            x for x in scaled.proportional if any(sizes[y] <= sizes[x] for y in scale.all - offsets)
        }
    if layout.size > MOST_PARAMETERS:
        # So many parameters can only be reached through their sparsity.
        effects.add(max(sizes, key=sizes.__getitem__))
    effects -= discrete

    stiff = {name for name in constrained if sizes[name] <= _SHORT_VECTOR}
    for name in effects:
        stiff |= parents[name] & constrained
        stiff = stiff.union(*(x.curved for x in priors[name]))
    stiff = stiff.union(*(scale.all for scaled, scale in pairs if scaled.all & effects))
    # A short vector of scales is stiff even if it has a learned prior itself.
    scales = {
        x for x in effects & stiff & constrained if offspring[x] and sizes[x] <= _SHORT_VECTOR
    }
    stiff = (stiff - effects - discrete) | scales

    def ordered(names: set[str]) -> tuple[str, ...]:
        return tuple(name for name in free if name in names and sizes[name])

    return Roles(ordered(effects - scales), ordered(stiff), ordered(discrete))
