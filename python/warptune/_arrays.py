"""Arrays of NumPy, CuPy and torch, and scalars, as the arguments of a job."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InputError

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = {name: name for name in [*_INTEGERS, "float16", "float32", "float64"]} | {"bfloat16": "bf16"}
_PAIRS = {"complex64": "float32", "complex128": "float64"}


def is_torch(value: object) -> bool:
    return any(kind.__module__.partition(".")[0] == "torch" for kind in type(value).__mro__)


def is_array(value: object) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape") and not isinstance(value, np.generic)


def type_of(array: Any) -> str:
    """That of a job. The elements of any other are compared as bytes."""
    name = str(array.dtype).removeprefix("torch.")
    return _TYPES.get(name) or _PAIRS.get(name) or "uint8"


def check_layout(name: str, array: Any) -> None:
    if getattr(array.dtype, "hasobject", False):
        raise InputError(f"the array {name} holds Python objects, which a kernel cannot read")
    is_dense = array.is_contiguous() if is_torch(array) else array.flags.c_contiguous or array.flags.f_contiguous
    if not is_dense:
        raise InputError(f"the array {name} is not contiguous, so a kernel cannot be given it by its address alone")


def memory_of(array: Any) -> NDArray[Any]:
    """The memory from its first element to its last, on the host. That of a torch tensor may have gaps."""
    if is_torch(array):
        import torch

        span = 1 + sum((length - 1) * stride for length, stride in zip(array.shape, array.stride()))
        flat = array.detach().as_strided([span], [1]).cpu().view(torch.uint8).numpy()
    else:
        flat = (array if isinstance(array, np.ndarray) else array.get(order="A")).ravel("K").view(np.uint8)
    kind = type_of(array)
    return np.asarray(flat).view("uint16" if kind == "bf16" else kind)


def buffer(name: str, array: Any, file: Path) -> dict[str, Any]:
    """Saves it in `file`, which is beside the job. An empty one is a null pointer."""
    if math.prod(array.shape) == 0:
        return scalar(name, 0, "uint64")
    np.save(file, memory_of(array))
    return {"name": name, "type": type_of(array), "file": file.name}


def scalar(name: str, value: Any, kind: str) -> dict[str, Any]:
    if kind in _INTEGERS:
        # A job's numbers are signed, and only the bits matter.
        number = int(value)
        return {"name": name, "type": "int64" if number >= 1 << 63 else kind, "value": (number + 2**63) % 2**64 - 2**63}
    return {"name": name, "type": kind, "value": float(value) if math.isfinite(value) else str(float(value))}


def as_numpy_scalar(name: str, value: object) -> np.generic:
    """Python's own are taken as C takes them: a `bool`, an `int` or, if it is too large, a `long`, and a `float`."""
    if isinstance(value, bool | np.bool_):
        return np.uint8(value)
    if isinstance(value, np.generic) and str(value.dtype) in _TYPES:
        return value
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return np.int32(value) if -(2**31) <= value < 2**31 else np.int64(value)
    if isinstance(value, float):
        return np.float32(value)
    if value is None:
        return np.uint64(0)
    raise InputError(f"the argument {name} is a {type(value).__name__}, and has to be a number or an array")
