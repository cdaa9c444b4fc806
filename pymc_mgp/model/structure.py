"""The part that each variable plays, read from the model's graph.

These rules only choose a route. Whether its answer can be trusted is always measured.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pymc as pm
import pytensor.scalar as ps
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.transforms import ChainedTransform, Ordered, ZeroSumTransform
from pytensor.graph import Apply, Variable, ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.math import Dot
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.rewriting import constant_value, made_by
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
    fallback: "Roles | None"
    """For a model with no effects, the roles to try if it cannot be reached as a whole."""

    @property
    def latent(self) -> tuple[str, ...]:
        return self.effects + self.discrete


def is_missing_response(rv: Variable) -> bool:
    """Whether it is part of a variable whose rows are independent but that PyMC could not split."""
    if not isinstance(rv.owner.op, PartialObservedRV):
        return False
    op = rv.owner.inputs[0].owner.op
    return op.ndim_supp == 0 and not isinstance(op, CustomDistRV)


def predictive_variables(model: pm.Model) -> list[Variable]:
    """Free variables that nothing depends on, such as missing responses: simulate these last."""
    parents = [x for rv in model.basic_RVs for x in rv.owner.inputs]
    informed = set(ancestors(parents + model.potentials))
    return [
        rv
        for rv in model.free_RVs
        if rv not in informed
        and (isinstance(rv.owner.op, RandomVariable) or is_missing_response(rv))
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
    """Standardised vectors that the expression is a linear function of, with no offset."""
    with_data: frozenset[str] = frozenset()
    """Those that have been multiplied by an array of data."""
    row_effects: frozenset[str] = frozenset()
    """Those that have then passed through a nonlinear function, and so act on rows, not groups."""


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
        with_data = frozenset().union(*(x.with_data for x in operands))
        row_effects = frozenset().union(*(x.row_effects for x in operands))
        if kind in ("dot", "product") and any(
            x not in reach and not all(x.broadcastable) for x in node.inputs
        ):
            with_data = names
        if kind == "curved" or (
            kind == "product"
            and len(operands) > 1
            and node.inputs[-1] in reach
            and made_by(node.outputs[0], ps.TrueDiv)
        ):
            row_effects |= with_data
        if kind == "curved":
            curved, proportional = names, frozenset()
        if kind == "linear" and not all(x.proportional for x in operands):
            proportional = frozenset()
        for output in node.outputs:
            reach.setdefault(output, _Reach(names, curved, proportional, with_data, row_effects))
    return pairs


def _is_standardised(rv: Variable) -> bool:
    """Whether the prior could be that of a non-centred offset: one with unit scale, or none."""
    op = rv.owner.op
    if not isinstance(op, RandomVariable) or op.ndim_supp or isinstance(op, FlatRV):
        return True
    return any(constant_value(x) == 1 for x in op.dist_params(rv.owner))


def find_roles(
    model: pm.Model, layout: Layout, initial: Sequence[Array], loosely: bool = False
) -> Roles:
    """With ``loosely``, count as an effect whatever could be treated as one."""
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

    # A parent that the rows see directly, such as their noise in a conjugate prior, is no group's.
    direct = set().union(
        *(reach[x].all for rv in model.observed_RVs for x in rv.owner.inputs if x in reach)
    )
    curved = {name: set().union(*(x.curved for x in prior)) for name, prior in priors.items()}
    offspring = {name: sum(sizes[x] for x in free if name in parents[x]) for name in free}
    effects = {
        name
        for name in free
        for parent in parents[name] - direct
        if offspring[parent] >= _FEWEST_GROUPS or parent in constrained | curved[name]
    }
    effects |= {name for name in free if name.endswith("_unobserved")}
    for scaled, scale in pairs:
        effects |= {
            name
            for name in scaled.proportional
            if (sizes[name] > _SHORT_VECTOR or not scale.row_effects)
            and (not scale.with_data or scale.all & constrained)
            and (loosely or _is_standardised(free[name]))
            and any(sizes[other] <= sizes[name] for other in scale.all - offsets)
        }
    if loosely:
        effects |= {name for name in free if parents[name] or sizes[name] > _SHORT_VECTOR}
    if layout.size > MOST_PARAMETERS:
        # So many parameters can only be reached through their sparsity.
        effects.add(max(sizes, key=sizes.__getitem__))
    effects -= discrete

    stiff = {name for name in constrained if sizes[name] <= _SHORT_VECTOR}
    for name in effects:
        stiff |= (parents[name] & constrained) | curved[name]
    stiff = stiff.union(*(scale.all for scaled, scale in pairs if scaled.all & effects))
    # A short vector of scales is stiff even if it has a learned prior itself.
    scales = {
        x for x in effects & stiff & constrained if offspring[x] and sizes[x] <= _SHORT_VECTOR
    }
    stiff = (stiff - effects - discrete) | scales

    def ordered(names: set[str]) -> tuple[str, ...]:
        return tuple(name for name in free if name in names and sizes[name])

    fallback = None if loosely or effects else find_roles(model, layout, initial, loosely=True)
    return Roles(ordered(effects - scales), ordered(stiff), ordered(discrete), fallback)
