"""Tuning one CUDA kernel on arrays, as a job."""

import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import _arrays
from ._errors import InputError, expect
from ._launch import Launcher
from ._run import KernelParts, PathLike, Result, run
from ._space import Constraints, Params, split, to_json

Sizes = int | str | Sequence[int | str]
Arguments = Sequence[Any] | Mapping[str, Any]

_BLOCK_NAMES = ["block_size_x", "block_size_y", "block_size_z"]


class KernelResult(Result):
    """That of `tune_kernel`. It has the winner's `cubin`, and the `grid`, `block` and `shared_memory` of its launch."""

    def __init__(
        self, finished: tuple[str, str, bytes], arguments: Mapping[str, Any], symbols: Mapping[str, Any]
    ) -> None:
        super().__init__(*finished[:2])
        self.cubin = finished[2]
        shape = self.json["launch"]["shape"]
        self.grid: tuple[int, ...] = tuple(shape[:3])
        self.block: tuple[int, ...] = tuple(shape[3:6])
        self.shared_memory: int = shape[6]
        self._signature = {name: _describe(name, value) for name, value in arguments.items()}
        contents = {name: _arrays.memory_of(array).tobytes() for name, array in symbols.items()}
        self._launcher = Launcher(self.cubin, self.json["launch"]["entry"], shape, contents)

    def launch(self, *args: Any) -> None:
        """Launches the winner on arguments of the types and sizes that it was tuned with.

        It is queued on the current stream of torch or CuPy. Arrays on the host are copied to the GPU and back.
        """
        if len(args) != len(self._signature):
            raise InputError(f"the kernel takes {len(self._signature)} arguments, and is given {len(args)}")
        for (name, tuned), value in zip(self._signature.items(), args):
            if (given := _describe(name, value)) != tuned:
                raise InputError(f"the argument {name} is {given}, and the kernel was tuned with {tuned}")
        self._launcher.launch(dict(zip(self._signature, args)))

    __call__ = launch


def tune_kernel(
    source: PathLike,
    name: str,
    args: Arguments,
    params: Mapping[str, Any],
    *,
    grid: Sizes | None = None,
    block: Sizes | None = None,
    problem_size: int | Sequence[int] | None = None,
    shared_memory: int | str = 0,
    reference: Arguments | None = None,
    constraints: Constraints = (),
    defaults: Params | None = None,
    symbols: Mapping[str, Any] | None = None,
    progress: bool = True,
    **options: Any,
) -> KernelResult:
    """Searches `params` and the compiler's controls for the kernel `name` of `source`, which is a path or CUDA's text.

    The candidates run in another process, on copies of `args`. Each other keyword is an option of `tune`.
    """
    expect("source", source, str | os.PathLike, "CUDA's text or a path")
    expect("args", args, list | tuple | Mapping, "a list or a dict")
    expect("params", params, Mapping, "a dict of lists")
    symbols = {
        name: value if _arrays.is_array(value) else np.array([_arrays.as_numpy_scalar(name, value)])
        for name, value in (symbols or {}).items()
    }
    arguments = dict(args) if isinstance(args, Mapping) else {f"arg{place}": each for place, each in enumerate(args)}
    texts, allows = split(constraints)
    grid, block = _launch(params, grid, block, problem_size)
    with tempfile.TemporaryDirectory(prefix="warptune-") as scratch:
        folder, is_text = Path(scratch), isinstance(source, str) and ("{" in source or "\n" in source)
        if is_text:
            (folder / "kernel.cu").write_text(str(source), encoding="utf-8")
        job = {
            "source": "kernel.cu" if is_text else os.path.abspath(source),
            "includes": [Path.cwd()] if is_text else [],
            "kernel": name,
            "arguments": _entries(arguments, reference, symbols, folder),
            "grid": grid,
            "block": block,
            "shared_memory": shared_memory,
            "parameters": params,
            "constraints": texts,
            "defaults": defaults or {},
        }
        result = KernelResult(run_job(job, folder, options, (allows, None, "[]"), progress), arguments, symbols)
    result.blob = result.blob if options.get("output") else None
    return result


def run_job(
    job: Mapping[str, Any], folder: Path, options: Mapping[str, Any], kernel: KernelParts, progress: bool
) -> tuple[str, str, bytes]:
    """All that it leaves is in `folder`, unless the options name other places."""
    if options.get("benchmark_only"):
        raise InputError("a kernel is always searched, so it does not take benchmark_only")
    (folder / "kernel.json").write_text(to_json(job))
    options = {"run_dir": folder / "run", "output": folder / "best.bin"} | {
        name: value for name, value in options.items() if value is not None
    }
    fields, text, cubin = run([str(folder / "kernel.json")], options, kernel, progress)
    lines = text.partition("\nTo check it again")[0].splitlines()
    return fields, "\n".join(line for line in lines if str(folder) not in line).rstrip(), cubin


def _launch(
    params: Mapping[str, Any], grid: Sizes | None, block: Sizes | None, problem_size: int | Sequence[int] | None
) -> tuple[Sizes, Sizes]:
    if callable(grid) or callable(block):
        raise InputError("grid and block are numbers or expressions, as in grid=f'ceil_div({n}, BLOCK)'")
    if block is None and not any(name in params for name in _BLOCK_NAMES):
        raise InputError("give the size of a block as block=, or have a parameter block_size_x")
    block = [name if name in params else 1 for name in _BLOCK_NAMES] if block is None else block
    if grid is not None and problem_size is None:
        return grid, block
    if grid is not None or problem_size is None:
        raise InputError("give either grid=, in blocks, or problem_size=, in threads")
    threads = [*np.atleast_1d(np.array(block, dtype=object)), 1, 1]
    return [f"ceil_div({size}, {each})" for size, each in zip(np.atleast_1d(problem_size), threads)], block


def _entries(
    arguments: Mapping[str, Any], reference: Arguments | None, symbols: Mapping[str, Any], folder: Path
) -> list[dict[str, Any]]:
    entries = {}
    for place, (name, value) in enumerate([*arguments.items(), *symbols.items()]):
        if _arrays.is_array(value):
            _arrays.check_layout(name, value)
            entries[name] = _arrays.buffer(name, value, folder / f"{place}.npy") | {"symbol": place >= len(arguments)}
        else:
            number = _arrays.as_numpy_scalar(name, value)
            entries[name] = _arrays.scalar(name, number, _arrays.type_of(number))
    for place, (name, expected) in enumerate(_by_name(arguments, reference).items()):
        array = arguments.get(name)
        if not _arrays.is_array(array):
            raise InputError(f"the reference has a result for {name}, which is not an array among the arguments")
        if not _arrays.is_array(expected) or _describe(name, expected) != _describe(name, array):
            raise InputError(f"{name} is {_describe(name, array)}, and its reference has to be the same")
        _arrays.check_layout(f"that is the reference of {name}", expected)
        entries[name]["reference"] = _arrays.buffer(name, expected, folder / f"reference-{place}.npy").get("file")
    return list(entries.values())


def _by_name(arguments: Mapping[str, Any], reference: Arguments | None) -> dict[str, Any]:
    if reference is None or isinstance(reference, Mapping):
        names = dict(enumerate(arguments))
        return {names.get(key, key): each for key, each in (reference or {}).items() if each is not None}  # type: ignore[call-overload]
    if not isinstance(reference, list | tuple) or len(reference) != len(arguments):
        raise InputError("the reference is a list with an array or None for each argument, or a dict of some")
    return {name: each for name, each in zip(arguments, reference) if each is not None}


def _describe(name: str, value: Any) -> str:
    if _arrays.is_array(value):
        return f"an array of {math.prod(value.shape)} {str(value.dtype).removeprefix('torch.')}"
    return f"a scalar {_arrays.as_numpy_scalar(name, value).dtype}"
