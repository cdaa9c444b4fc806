"""Hold a functional's posterior against the same functional of the observed rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_mgp.core.arrays import Array, chunks
from pymc_mgp.core.calibration import (
    CURVED_DRIFT,
    LINEAR_DRIFT,
    Calibration,
    drift,
    gap_noise,
    with_draws,
)
from pymc_mgp.core.data import Data
from pymc_mgp.core.populations.distribution import Distribution, WeightedRows
from pymc_mgp.core.populations.joint import SharedRows
from pymc_mgp.core.record import Record, Spread
from pymc_mgp.core.special import normal_cdf, probit
from pymc_mgp.functionals.base import Functional, Statistic
from pymc_mgp.functionals.reading import Reader

_REWEIGHTINGS, _MOST_WEIGHTS = 100, 4_000_000
# No parametric family estimates a functional more than this many times better than its rows do.
_MOST_EFFICIENCY = 20
_FEWEST_BEYOND = 5
_LINEAR = ("mean", "share", "density")


def _central_moments(law: Distribution, *powers: int) -> list[Array]:
    values, weights = law.atoms()
    squares = np.square(values - (values * weights).sum(axis=1, keepdims=True))
    return [(squares ** (power // 2) * weights).sum(axis=1) for power in powers]


def _sampling_variance(
    functional: Functional, rows: int, statistic: Statistic, law: Distribution, X: Array | None
) -> Array:
    """The variance of the statistic on this many rows of one law, then its relative error."""
    if functional.kind == "mean":
        second, fourth = _central_moments(law, 2, 4)
        variance, error = second / rows, np.sqrt(np.abs(fourth / second**2 - 1) / rows)
    elif functional.kind == "variance":
        second, fourth, eighth = _central_moments(law, 2, 4, 8)
        variance, error = (fourth - second**2) / rows, np.sqrt(eighth / fourth**2 / rows)
    elif functional.kind == "share":
        share = statistic(law, X).clip(1 / (rows + 2), 1 - 1 / (rows + 2))
        variance, beyond = share * (1 - share) / rows, rows * np.minimum(share, 1 - share)
        error = np.where(beyond < _FEWEST_BEYOND, np.nan, beyond**-0.5)
    elif functional.levels is not None:
        shape = (1, *(len(axis.labels) for axis in functional.axes))
        variance, error = (x.reshape(shape) for x in _of_quantiles(law, functional.levels, rows))
    else:
        values, weights = law.atoms()
        rng = np.random.default_rng(0)
        readings = [
            statistic(
                WeightedRows(values, rng.gamma(rows * weights.repeat(x.stop - x.start, 0))), X
            )
            for x in chunks(_REWEIGHTINGS, max(1, _MOST_WEIGHTS // weights.size))
        ]
        variance = np.concatenate(readings).var(axis=0, keepdims=True) * (1 + 1 / rows)
        # The functional may be as rough as a median, whose variance is known to order n^(-1/4).
        error = np.full_like(variance, np.sqrt(2 / _REWEIGHTINGS + 1.5 / np.sqrt(rows)))
    return np.concatenate([variance, error])


def _of_quantiles(law: Distribution, levels: Array, rows: int) -> tuple[Array, Array]:
    """From the density at each quantile, as a difference quotient on the normal scale."""
    scores, last = probit(levels), probit(np.float64(1 - 0.5 / rows))
    ends = np.clip(scores + 1.5 * rows**-0.25 * np.array([[-1], [1]]), -last, last)
    low, high = np.split(law.quantile(normal_cdf(ends).ravel())[0], 2)
    density = np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi) * (ends[1] - ends[0]) / (high - low)
    inside = rows * np.diff(normal_cdf(ends), axis=0)[0]
    # Where rows are tied, or the level lies beyond them, there is no density to measure.
    known = (high > low) & (np.abs(scores) < last)
    return np.where(known, levels * (1 - levels) / rows / density**2, np.nan), 2 / np.sqrt(inside)


@dataclass(frozen=True, eq=False)
class AgainstRows:
    data: Data
    loop: Any
    record: Record

    @property
    def reached(self) -> float:
        return self.record.reached(self.data.plan.horizon)

    @cached_property
    def family(self) -> Any:
        """One path's starting population, if the engine may be a parametric family."""
        return self.loop.reference(1) if self.loop.may_be_parametric else None

    def _sampling(self, reader: Reader, population: Any) -> tuple[Array, Array, Array]:
        """The functional of one population, its sampling variance, and that one's error."""
        X, total = self.data.X, len(self.data.y)
        counts = [total if X is None else len(x.rows(X)) for x in reader.selections]
        variance, error = reader.each_law(
            population,
            lambda number, *given: _sampling_variance(reader.functional, counts[number], *given),
        )
        values = reader.each_law(population)
        if reader.functional.contrast:
            noise = np.random.default_rng(0).standard_normal((2000, *variance.shape))
            # Small moves keep a relative lift linear.
            moved = reader.contrasted(values + 1e-3 * np.sqrt(variance) * noise)
            variance = 1e6 * moved.var(axis=0)
            error = np.broadcast_to(error.max(axis=0), variance.shape)
        return reader.contrasted(values)[0], variance, error

    def _observed(self, shift: float = 0.0) -> Any:
        y, X = self.data.y + shift, self.data.X
        rows = WeightedRows(y[None], np.ones((1, len(y))))
        return rows if X is None else SharedRows(X, rows, np.arange(len(y))[None])

    def _rounding(self, reader: Reader) -> Array | float:
        """How far a cdf or a quantile of tied rows could move if they were spread out again."""
        if reader.functional.kind not in ("share", "quantile"):
            return 0.0
        values = np.unique(self.data.y)
        if len(values) > 0.9 * self.data.y.size:
            return 0.0
        up, down = (reader(self._observed(x * np.diff(values).min()))[0] for x in (0.5, -0.5))
        return np.abs(up - down) * (reader.functional.for_outcomes is None)

    def _compared(self, reader: Reader, draws: Array) -> Calibration:
        kind = reader.functional.kind
        if self.record.spread is Spread.BOOTSTRAP:
            bagged = np.isfinite(self.record.independent_paths)
            return Calibration(variance_ratio=self.reached + bagged, gap=0.0)
        if kind == "density" or reader.first_point is not None:
            return Calibration()
        family = self.family
        try:
            value, variance, error = self._sampling(reader.fresh(), self._observed())
            own = None
            if family:
                # If the family is right, its own tails say how much the rows' figure varies.
                _, own, own_error = self._sampling(reader.fresh(), family)
                error = np.where(np.isnan(error), np.nan, own_error)
        except Exception:  # a user's function need not work on any population but the engine's
            if kind is not None:
                raise
            return Calibration()

        centre, drawn = draws.mean(axis=0), draws.var(axis=0)
        count, engine, unit = min(len(draws), self.record.independent_paths), drawn, variance
        if own is not None and kind != "mean":
            # A family is rightly narrower than the rows, so compare the two laws instead.
            unit, fixed = np.fmax(variance, own), drawn <= 1e-18 * centre**2
            engine = np.fmin(own * self.reached, np.where(fixed, np.inf, _MOST_EFFICIENCY * drawn))
            engine = np.maximum(engine, drawn)
        variance, unit = (np.where(x > 1e-20 * value**2, x, np.nan) for x in (variance, unit))
        rounding = self._rounding(reader) / np.sqrt(unit)
        return Calibration(
            variance_ratio=np.where(np.isnan(error) | (rounding > 2), np.nan, engine / variance),
            ratio_error=with_draws(error, count),
            gap=(centre - value) / np.sqrt(unit),
            gap_error=np.sqrt(gap_noise(drawn / self.reached / unit) ** 2 + drawn / unit / count),
            width=np.sqrt(drawn / unit) + rounding,
        )

    def calibrate(
        self,
        readers: Mapping[str, Reader],
        draws: Mapping[str, Array],
        starts: Mapping[str, Array],
    ) -> dict[str, Array]:
        tests, found = sum(x[0].size for x in draws.values()), {}
        for name, reader in readers.items():
            one_row = {"share": 1.0, "density": 1 / self.data.y.std(axis=0).prod()}
            least = one_row.get(reader.functional.kind or "", 0.0) / len(self.data.y)
            moved, error = drift(draws[name], starts[name], self.record.independent_paths, least)
            linear = reader.functional.kind in _LINEAR and not self.loop.by_parameters
            allowed = LINEAR_DRIFT if linear else CURVED_DRIFT
            compared = self._compared(reader, draws[name])
            found[name] = replace(
                compared, drift=moved, drift_error=error, drift_allowed=allowed
            ).stored(self.reached, tests)
        return found
