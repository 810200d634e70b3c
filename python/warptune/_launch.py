"""Launching a cubin in this process, through the CUDA driver."""

import contextlib
import ctypes
import functools
from collections.abc import Mapping, Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import Any

import numpy as np

from . import _arrays
from ._errors import InputError, TuningError

_MOST_DYNAMIC_SHARED = 8


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise TuningError("no NVIDIA driver is installed") from None


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise TuningError(f"{name} failed with CUDA error {status}")


def _context() -> int | None:
    """The current one, or else that of the first GPU, which torch and CuPy share."""
    context = c_void_p()
    _call("cuInit", 0)
    _call("cuCtxGetCurrent", byref(context))
    if not context:
        _call("cuDevicePrimaryCtxRetain", byref(context), 0)
        _call("cuCtxSetCurrent", context)
    return context.value


def _stream(arguments: Sequence[Any]) -> int:
    """The current stream of the library that the arrays on the GPU are from."""
    for argument in arguments:
        if _arrays.is_torch(argument) and argument.is_cuda:
            import torch

            return int(torch.cuda.current_stream(argument.device).cuda_stream)
        if type(argument).__module__.startswith("cupy"):
            import cupy

            return int(cupy.cuda.get_current_stream().ptr)
    return 0


class Launcher:
    """`shape` is the grid, the block and the bytes of dynamic shared memory."""

    def __init__(self, cubin: bytes, entry: str, shape: Sequence[int], symbols: Mapping[str, bytes]) -> None:
        self._cubin, self._entry, self._shape, self._symbols = cubin, entry, shape, symbols
        self._functions: dict[int | None, c_void_p] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_functions": {}}

    def launch(self, arguments: Mapping[str, Any]) -> None:
        function, stream = self._function(), c_void_p(_stream(list(arguments.values())))
        with contextlib.ExitStack() as copies:
            on_host: list[tuple[Any, c_void_p]] = []

            def bits(name: str, value: Any) -> bytes:
                if not _arrays.is_array(value):
                    return _arrays.as_numpy_scalar(name, value).tobytes()
                _arrays.check_layout(name, value)
                if _arrays.is_torch(value) and not value.is_cuda:
                    value = _arrays.memory_of(value)
                if not isinstance(value, np.ndarray):
                    return bytes(c_void_p(value.data_ptr() if _arrays.is_torch(value) else value.data.ptr))
                address, size = c_void_p(), c_size_t(value.nbytes)
                if value.size:
                    _call("cuMemAlloc_v2", byref(address), size)
                    copies.callback(_driver().cuMemFree_v2, address)
                    _call("cuMemcpyHtoD_v2", address, c_void_p(value.ctypes.data), size)
                    on_host.append((value, address))
                return bytes(address)

            values = [ctypes.create_string_buffer(bits(name, value)) for name, value in arguments.items()]
            if on_host:
                _call("cuCtxSynchronize")
            pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
            _call("cuLaunchKernel", function, *self._shape, stream, pointers, None)
            for array, address in on_host:
                if array.flags.writeable:
                    _call("cuMemcpyDtoHAsync_v2", c_void_p(array.ctypes.data), address, c_size_t(array.nbytes), stream)
            if on_host:
                _call("cuStreamSynchronize", stream)

    def _function(self) -> c_void_p:
        context = _context()
        if context not in self._functions:
            module, function = c_void_p(), c_void_p()
            _call("cuModuleLoadData", byref(module), self._cubin)
            _call("cuModuleGetFunction", byref(function), module, self._entry.encode())
            if self._shape[6]:
                _call("cuFuncSetAttribute", function, _MOST_DYNAMIC_SHARED, self._shape[6])
            for name, contents in self._symbols.items():
                address, size = c_void_p(), c_size_t()
                if _driver().cuModuleGetGlobal_v2(byref(address), byref(size), module, name.encode()):
                    raise InputError(
                        f"the variable {name} has to be outside any namespace for the winner to be launched"
                    )
                _call("cuMemcpyHtoD_v2", address, contents, c_size_t(min(len(contents), size.value)))
            self._functions[context] = function
        return self._functions[context]
