"""The ``"numpy"`` back end: run a PyTensor graph as a list of NumPy calls, with no compiler.

PyTensor's own Python linker does the same, but loops in Python over the batch for many Ops, and
that is where all of this package's work is.
"""

from pymc_mgp.core.interpreter import batched, elementwise, inner, random  # noqa: F401 (registers)
from pymc_mgp.core.interpreter.program import Program

__all__ = ["Program"]
