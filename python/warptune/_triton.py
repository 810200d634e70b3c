"""All that depends on Triton's insides: compiling a config, its arguments and its launch, and running our cubin in its place."""

import collections
import copy
import functools
import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _arrays
from ._errors import InputError

_SCALARS = {"i1": "uint8", "u1": "uint8", "bf16": "bf16", "fp16": "float16", "fp32": "float32", "fp64": "float64"}


@dataclass(frozen=True)
class Compiled:
    """`arguments` has the name, Triton's type and the value of each that the PTX takes."""

    ptx: str
    name: str
    shape: list[int]
    arguments: list[tuple[str, str, Any]]
    options: list[str]
    # Has Triton build its launcher for the kernel, which takes a C compiler some time and is then cached.
    build_launcher: Callable[[], object]

    @property
    def arch(self) -> str:
        return re.findall(r"\.target\s+(\w+)", self.ptx)[0]  # type: ignore[no-any-return]

    def ptx_version_for(self, release: str) -> int | None:
        """The newest version of PTX that a CUDA release takes, as Triton numbers it, if this is newer."""
        from triton.backends.nvidia.compiler import ptx_get_version

        newest = int(ptx_get_version(release))
        return newest if int("".join(re.findall(r"\.version\s+(\d+)\.(\d+)", self.ptx)[0])) > newest else None

    def entries(self, folder: Path) -> list[dict[str, Any]]:
        """Those of a job."""
        entries = []
        for place, (name, kind, value) in enumerate(self.arguments):
            if kind.startswith("*") and not isinstance(value, int):
                tensor = value if _arrays.is_torch(value) else getattr(value, "base", None)
                entries.append(_arrays.buffer(name, value if tensor is None else tensor, folder / f"{place}.npy"))
            else:
                integer = "uint64" if kind.startswith("*") else f"{'uint' if kind[0] == 'u' else 'int'}{kind[1:]}"
                entries.append(_arrays.scalar(name, value, _SCALARS.get(kind, integer)))
        # Triton adds pointers to scratch memory, which no kernel that is tuned here uses.
        taken = self.ptx.partition(f".entry {self.name}(")[2].partition(")")[0].count(".param ")
        return entries + [_arrays.scalar(f"scratch {place}", 0, "uint64") for place in range(len(entries), taken)]


def code_hash(ptx: str) -> str:
    """It leaves out the places in the source, so that moving the kernel changes nothing."""
    code = re.sub(r"(?m)^\s*\.(?:loc|file)\b.*$|//.*", "", ptx.partition("\t.section\t.debug")[0])
    return hashlib.sha256(code.encode()).hexdigest()


class Kernel:
    """A function of `triton.jit`, inside any `triton.heuristics`."""

    def __init__(self, outer: Any) -> None:
        from triton.runtime import Heuristics, JITFunction

        self.jit, self._heuristics = outer, []
        while isinstance(self.jit, Heuristics):
            self._heuristics += self.jit.values.items()
            self.jit = self.jit.fn
        if not isinstance(self.jit, JITFunction):
            raise InputError("warptune.autotune goes above triton.jit, or above triton.heuristics and triton.jit")

    def with_heuristics(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        complete = dict(kwargs)
        for name, heuristic in self._heuristics:
            complete[name] = heuristic(dict(zip(self.jit.arg_names, args)) | complete)
        return complete

    def compile(self, args: Sequence[Any], kwargs: Mapping[str, Any], device: int) -> Compiled:
        """Any thread may call it. It raises what Triton does, or a ValueError for a launch that cannot be replayed."""
        from triton.compiler.compiler import max_shared_mem
        from triton.runtime import driver

        kwargs = self.with_heuristics(args, kwargs)
        # Each thread has a current device of its own.
        with driver.active.get_device_interface().device(device):
            kernel = self.jit.run(*args, **(kwargs | {"warmup": True}))
            metadata, most_shared = kernel.metadata, max_shared_mem(device)
        if metadata.shared > most_shared:
            raise ValueError(f"it needs {metadata.shared} bytes of shared memory, and the GPU has {most_shared}")
        if metadata.num_ctas > 1 or metadata.launch_cooperative_grid or getattr(metadata, "global_scratch_size", 0):
            raise ValueError("warptune cannot replay a launch with clusters, a cooperative grid or scratch memory")

        bound = self.jit.signature.bind(*args, **{name: kwargs[name] for name in self.jit.arg_names if name in kwargs})
        bound.apply_defaults()
        grid = kwargs["grid"](dict(bound.arguments)) if callable(kwargs["grid"]) else kwargs["grid"]
        shape = [*map(int, [*grid, 1, 1][:3]), 32 * metadata.num_warps, 1, 1, metadata.shared]
        types = kernel.src.signature
        arguments = [each for name, value in bound.arguments.items() for each in _flat(name, types[name], value)]
        options = [] if metadata.enable_fp_fusion else ["--fmad=false"]
        build_launcher = functools.partial(driver.active.launcher_cls, kernel.src, metadata)
        return Compiled(kernel.asm["ptx"], metadata.name, shape, arguments, options, build_launcher)

    def with_cubin(self, cubin: bytes, code: str) -> Any:
        """A copy of the function, with a cache of its own, that runs `cubin` wherever Triton makes the PTX with that hash.

        Arguments with another alignment, for one, give other PTX, which runs as Triton assembles it.
        """
        private = copy.copy(self.jit)
        private.device_caches = collections.defaultdict(private.create_binder)

        def compile_and_swap(*args: Any, **kwargs: Any) -> Any:
            kernel = type(private)._do_compile(private, *args, **kwargs)
            if hasattr(kernel, "asm") and code_hash(kernel.asm["ptx"]) == code:
                kernel.kernel = cubin
            return kernel

        private._do_compile = compile_and_swap
        return private


def current_device() -> int:
    from triton.runtime import driver

    return int(driver.active.get_current_device())


def gpu_name(device: int) -> str:
    from triton.runtime import driver

    return str(driver.active.get_device_interface().get_device_name(device))


def _flat(name: str, kind: Any, value: Any) -> list[tuple[str, str, Any]]:
    if isinstance(kind, tuple | list):
        return [each for place, pair in enumerate(zip(kind, value)) for each in _flat(f"{name}[{place}]", *pair)]
    if "tensordesc" in kind or "TmaDesc" in kind:
        raise ValueError(f"warptune cannot replay a launch with a tensor descriptor, which {name} is")
    return [] if kind == "constexpr" else [(name, kind, value)]
