"""An autotuner for CUDA, and a genetic search for anything else. docs/python.md is its manual."""

from ._autotune import Autotuner, autotune
from ._errors import InputError, TuningError
from ._kernel import KernelResult, tune_kernel
from ._run import Blob, Result, load, tune
from ._search import INVALID_SCORE, Candidate, Search, SearchResult, Trial
from ._space import CompilerSpace

__all__ = [
    "INVALID_SCORE",
    "Autotuner",
    "Blob",
    "Candidate",
    "CompilerSpace",
    "InputError",
    "KernelResult",
    "Result",
    "Search",
    "SearchResult",
    "Trial",
    "TuningError",
    "autotune",
    "load",
    "tune",
    "tune_kernel",
]
