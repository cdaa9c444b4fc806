"""What a result says about how it was made."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from pymc_mgp.core.errors import ReliabilityWarning

FORMAT_VERSION = 1
SOURCE_PREFIX = "source_"


class Source(IntEnum):
    """Where a variable's draws came from. The codes are stored in results: never renumber."""

    RESAMPLING = 0
    LIMIT = 1
    IMPORTANCE_SAMPLING = 2
    PREDICTIVE = 3


class Spread(IntEnum):
    """What set the posterior's width. The codes are stored in results: never renumber."""

    MODEL = 0
    BLEND = 1
    SANDWICH = 2
    BOOTSTRAP = 3
    ENGINE = 4


@dataclass(frozen=True)
class Record:
    """One fit's provenance. Figures that do not apply to it are NaN."""

    source: Source | None = None
    spread: Spread = Spread.MODEL
    overrides: Mapping[str, Source] = field(default_factory=dict)
    """Variables whose source is another."""
    simulated_rows: float = 0.0
    simulated_share: float = 0.0
    pareto_k: float = float("nan")
    effective_particles: float = float("nan")
    caveats: tuple[str, ...] = ()

    def warn(self, stacklevel: int) -> None:
        if self.caveats:
            warnings.warn(" ".join(self.caveats), ReliabilityWarning, stacklevel=stacklevel)

    def statistics(self, variables: Iterable[str], horizon: int | None) -> dict[str, np.generic]:
        """The record as scalars, which is all that ``pm.sample`` lets a step add to a result."""
        sources = {
            SOURCE_PREFIX + name: np.int8(self.overrides.get(name, self.source or 0))
            for name in variables
        }
        return {
            "format_version": np.int8(FORMAT_VERSION),
            "horizon": np.float64(horizon or np.inf),
            "spread": np.int8(self.spread),
            "simulated_rows": np.float64(self.simulated_rows),
            "simulated_share": np.float64(self.simulated_share),
            "pareto_k": np.float64(self.pareto_k),
            "effective_particles": np.float64(self.effective_particles),
            **sources,
        }
