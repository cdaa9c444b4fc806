"""Label arrays as ArviZ does.

``arviz_base.dict_to_dataset`` gives the same layout, but importing it takes as long as a fit.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import xarray as xr

from pymc_mgp._version import __version__
from pymc_mgp.core.arrays import Array

SAMPLE_DIMS = ("chain", "draw")


def dataset(
    arrays: Mapping[str, Array],
    dims: Mapping[str, Sequence[str | None]],
    coords: Mapping[str, Any],
    sample_dims: Sequence[str] = SAMPLE_DIMS,
    attrs: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """One group of a result. Axes without a name or labels get ArviZ's defaults."""
    variables = {}
    for name, values in arrays.items():
        own = list(dims.get(name, ()))
        own += [None] * (np.ndim(values) - len(sample_dims) - len(own))
        named = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(own)]
        variables[name] = xr.Variable([*sample_dims, *named], values)
    sizes = {dim: size for variable in variables.values() for dim, size in variable.sizes.items()}
    labels = {dim: coords[dim] if dim in coords else np.arange(size) for dim, size in sizes.items()}
    standard = {
        "created_at": datetime.now(UTC).isoformat(),
        "creation_library": "pymc_mgp",
        "creation_library_version": __version__,
        "creation_library_language": "Python",
        "inference_library": "pymc_mgp",
        "inference_library_version": __version__,
        "sample_dims": list(sample_dims),
    }
    return xr.Dataset(variables, labels, {**standard, **(attrs or {})})
