"""What the observed rows alone say about a model's parameters, to hold a posterior against."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_mgp.core.arrays import Array, chunks, map_eigenvalues
from pymc_mgp.core.calibration import Calibration, drift, gap_noise, with_draws
from pymc_mgp.model.density import Density
from pymc_mgp.model.influence import Influence
from pymc_mgp.model.information import Information
from pymc_mgp.model.mode import Peak

_STEP, _LEAST_EXPLAINED = 1e-3, 0.3
_MOST_NUMBERS = 4_000_000


@dataclass(frozen=True, eq=False)
class Yardstick:
    """Every element of every parameter, linearised at the mode."""

    shapes: dict[str, tuple[int, ...]]
    slopes: Array
    """Of the elements, in the data's standard errors, along the unconstrained coordinates."""
    mode: Array
    start: Array
    """The parameters that a few paths start from."""
    limit: Calibration
    """What is known of the infinite population without drawing."""
    from_draws: bool = False
    """Whether the engine's centre and variance can be known only from its draws."""

    def bagged(self) -> Self:
        ratio = self.limit.variance_ratio + 1
        return replace(self, limit=replace(self.limit, variance_ratio=ratio))

    def calibrate(
        self, points: Array | None, reached: float, independent: float
    ) -> dict[str, Array]:
        found = replace(self.limit, variance_ratio=self.limit.variance_ratio * reached)
        if points is not None:
            draws = (points - self.mode) @ self.slopes.T
            moved, error = drift(draws, (self.start - self.mode) @ self.slopes.T, independent)
            found = replace(found, drift=moved, drift_error=error)
            if self.from_draws:
                ratio, count = draws.var(axis=0), min(len(draws), independent)
                found = replace(
                    found,
                    variance_ratio=ratio,
                    ratio_error=with_draws(found.ratio_error, count),
                    gap=draws.mean(axis=0),
                    gap_error=gap_noise(ratio / reached, count),
                    width=np.sqrt(ratio),
                )
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes.values()])
        parts = np.split(found.stored(reached, tests=ends[-1]), ends[:-1])
        return {
            name: part.reshape(*shape, part.shape[-1])
            for (name, shape), part in zip(self.shapes.items(), parts)
        }


def measure_yardstick(
    density: Density,
    peak: Peak,
    influence: Influence,
    start: Array,
    covariance: Array | None = None,
    information: Information | None = None,
) -> Yardstick:
    """``covariance`` is the engine's, where the curvature is the identity; None if unknown."""
    size = len(peak.point)
    moved = density.variables(peak.point + _STEP * np.vstack([peak.root.T, -peak.root.T]))
    ahead, behind = np.split(np.hstack([x.reshape(2 * size, x[0].size) for x in moved.values()]), 2)
    along = (ahead - behind).T / (2 * _STEP)
    # An element that cannot move, such as a correlation matrix's diagonal, gets NaN throughout.
    lengths = np.linalg.norm(along, axis=1)
    along /= np.where(lengths > 1e-11 * np.abs(ahead[0]), lengths, np.nan)[:, None]

    def variance(matrix: Array) -> Array:
        return ((along @ matrix) * along).sum(axis=1)

    sampling = variance(influence.sandwich(power=0.5))
    if information is None:
        error = _observed_error(along, influence)
    else:
        expected, spread = information.squared_scores(peak.root @ along.T)
        # Where the model's own scores miss what the rows say, as at a jump, no sandwich holds.
        missed = expected + variance(influence.prior) < _LEAST_EXPLAINED
        sampling[missed | ((expected < 1e-3) & (sampling > 1.1))] = np.nan
        error = np.sqrt(spread)
    ratio = np.nan if covariance is None else variance(covariance) / sampling
    # One Newton step takes the prior away, and finds the value that fits the rows best.
    unaided = map_eigenvalues(influence.prior, lambda values: 1 / np.maximum(1 - values, 0.01))
    gradient, slopes = density.prior(peak.point[None])[1][0], along @ np.linalg.inv(peak.root)
    pull = along @ unaided @ (peak.root.T @ gradient)
    # Shrinking many coefficients moves the noise's scale too, but its own prior is not to blame.
    blamed = np.abs(slopes @ gradient) > 0.5 * np.square(slopes).sum(axis=1)
    widening = variance(unaided)
    unit = np.sqrt(widening * np.maximum(sampling, 1))
    limit = Calibration(
        variance_ratio=ratio,
        ratio_error=error,
        model_ratio=1 / sampling,
        gap=pull / unit,
        gap_error=np.where(blamed, gap_noise(1 / widening), np.inf),
        width=np.sqrt(ratio * sampling) / unit,
        prior_share=variance(influence.prior),
    )
    return Yardstick(
        {name: x.shape[1:] for name, x in moved.items()},
        slopes / np.sqrt(sampling)[:, None],
        peak.point,
        np.atleast_2d(start),
        limit,
        from_draws=covariance is None,
    )


def _observed_error(along: Array, influence: Influence) -> Array:
    """The sandwich's relative error, for units that cannot be simulated."""
    second, fourth = np.zeros((2, len(along)))
    for chunk in chunks(len(influence.scores), max(1, _MOST_NUMBERS // len(along))):
        squares = np.square(influence.scores[chunk] @ along.T)
        second, fourth = second + squares.sum(axis=0), fourth + np.square(squares).sum(axis=0)
    return np.sqrt(np.maximum(fourth / second**2 - 1 / len(influence.scores), 0))
