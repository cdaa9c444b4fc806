"""How far the paths run, and how a shortcut groups the steps that remain."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from pymc_mgp.core.arrays import Array

FAR_FUTURE = 1e15
_KEPT_STEPS = 40
_LONGEST_LEAD = 2000


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"`{name}` must be an integer of at least {least}, got {value!r}.")
    return int(value)


@dataclass(frozen=True)
class Plan:
    """Simulate ``steps`` rows one at a time, then take the shortcut to infinity if ``to_limit``."""

    steps: int = 0
    to_limit: bool = True
    kept: tuple[int, ...] = ()
    """Numbers of steps after which the population is also read, besides at the end."""

    @classmethod
    def of(cls, horizon: int | None, keep_paths: bool | int = False, rows: int = 0) -> "Plan":
        steps = 0 if horizon is None else check_count("horizon", horizon)
        if keep_paths is False:
            return cls(steps, horizon is None)
        count = _KEPT_STEPS if keep_paths is True else check_count("keep_paths", keep_paths, 2)
        # A shortcut has no steps to show, so the plain loop leads up to it.
        steps = steps or int(np.clip(10 * rows, 1, _LONGEST_LEAD))
        kept = np.unique(np.round(steps * np.linspace(0, 1, count) ** 2).astype(int))
        return cls(steps, horizon is None, tuple(kept.tolist()))

    @property
    def readings(self) -> tuple[float, ...]:
        """After how many steps each population is read. The last is the result."""
        end = np.inf if self.to_limit else self.steps
        return (*(step for step in self.kept if step < end), end)

    @property
    def horizon(self) -> int | None:
        return None if self.to_limit else self.steps


class Stages(NamedTuple):
    """Runs of consecutive steps, which together reach the far future."""

    time: Array
    """A typical row number within each run."""
    total: Array
    """The sum of its step sizes."""
    spread: Array
    """The root of the sum of their squares."""


def stages(
    rate: Callable[[Array], Array], after: int, count: int, longest: float = np.inf
) -> Stages:
    """Split the steps that follow row ``after`` into about ``count`` runs of equal variance.

    No run ends more than ``longest`` times later than it starts.
    """
    growth = np.arange(0, np.log(FAR_FUTURE / (after + 1)), 0.25 / max(count, 50))
    edges = np.unique(np.append(after, np.floor((after + 1) * np.exp(growth))))
    times, lengths = np.sqrt((edges[:-1] + 1) * edges[1:]), np.diff(edges)
    sizes = np.broadcast_to(rate(times), times.shape)
    variance = lengths * sizes**2
    if not variance[times > FAR_FUTURE / 10].sum() < 0.002 * variance.sum():
        raise ValueError(
            "The step sizes do not fall fast enough for the paths to settle: their squares must "
            "have a finite sum. Give a faster schedule, or a finite `horizon`."
        )
    share = np.floor(count * (np.cumsum(variance) - variance) / variance.sum() + 1e-9)
    epoch = np.floor(np.log(times) / np.log(longest))
    starts = np.flatnonzero(np.diff(np.minimum(share, count - 1) + epoch, prepend=-1))
    total, squares = (np.add.reduceat(x, starts) for x in (lengths * sizes, variance))
    time = np.exp(np.add.reduceat(variance * np.log(times), starts) / squares)
    return Stages(time, total, np.sqrt(squares))
