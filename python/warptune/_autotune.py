"""`warptune.autotune`, in the place of `triton.autotune`."""

import json
import math
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from . import _triton, _winners
from ._errors import InputError, expect
from ._kernel import run_job
from ._run import Result, toolkit_release
from ._search import Search
from ._space import Constraints, Params, split, to_json
from ._winners import Winner

# The parameter that picks one of the configs.
_CONFIG = "warptune_config"
_LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
# These options have no bearing on whether a winner holds.
_NOT_IN_KEY = ("progress", "time_budget", "generations", "jobs", "run_dir", "output")
# A space of so many configs is tried in full, and the search of a larger one starts from fewer.
_MOST_STARTS = 128
_STARTS_IN_LARGE_SPACE = 32
# With no time budget, so many pools of candidates follow those.
_POOL_SIZE = 15
_FURTHER_POOLS = 3


class Autotuner:
    """A Triton kernel that is tuned at its first launch with each key. `best_config` is that of the latest launch, and
    `result` that of the latest search, or None if this process has made none."""

    def __init__(self, fn: Any, configs: list[Any], key: list[str], space: "_Space", options: Params) -> None:
        self._kernel, self._space, self._options = _triton.Kernel(fn), space, options
        self.fn, self.configs, self.keys = fn, configs, key
        self.arg_names: list[str] = self._kernel.jit.arg_names
        self.best_config: Any = None
        self.result: Result | None = None
        self._tuned: dict[tuple[Any, ...], tuple[Any, Params, Any]] = {}
        self._searching = threading.Lock()
        if unknown := [name for name in key if name not in self.arg_names]:
            raise InputError(f"the key has {unknown[0]!r}, which is not a parameter of the kernel")
        constants = {param.name for param in self._kernel.jit.params if param.is_constexpr}
        for name in {*space.params, *(name for config in configs for name in config.kwargs)} - {*_LAUNCH_OPTIONS}:
            if name not in constants:
                raise InputError(f"{name} is tuned, so it has to be a tl.constexpr parameter of the kernel")

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return lambda *args, **kwargs: self.run(*args, grid=grid, warmup=False, **kwargs)

    def warmup(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Has Triton compile each of the `configs`, and searches nothing."""
        return [self.fn.warmup(*args, **kwargs, **config.all_kwargs()) for config in self.configs]

    def run(self, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(self.arg_names, args)) | kwargs
        types = (str(named[name].dtype) for name in self.arg_names if hasattr(named.get(name), "dtype"))
        key = (_triton.current_device(), *(named.get(name) for name in self.keys), *types)
        if key not in self._tuned:
            with self._searching:
                self._tuned[key] = self._tuned.get(key) or self._prepare(key, args, kwargs)
        self.best_config, values, jit = self._tuned[key]
        if self.best_config.pre_hook is not None:
            self.best_config.pre_hook(named | values)
        return jit.run(*args, **self._kernel.with_heuristics(args, kwargs | values))

    def _config(self, params: Params) -> Any:
        import triton

        listed = self.configs[params[_CONFIG]] if self.configs else triton.Config({})
        options = {name: params.get(name, getattr(listed, name)) for name in _LAUNCH_OPTIONS}
        constants = {name: params[name] for name in self._space.params if name not in _LAUNCH_OPTIONS}
        return triton.Config(listed.kwargs | constants, **options, pre_hook=listed.pre_hook)

    def _prepare(self, key: tuple[Any, ...], args: Sequence[Any], kwargs: Params) -> tuple[Any, Params, Any]:
        import triton

        configs = [config.all_kwargs() for config in self.configs]
        options = sorted(item for item in self._options.items() if item[0] not in _NOT_IN_KEY)
        space = (configs, to_json(self._space.params), self._space.texts, options)
        path = _winners.path_for(
            self._kernel.jit.cache_key, triton.__version__, _triton.gpu_name(key[0]), key[1:], space
        )
        winner = _winners.read(path)
        if winner is None or not self._allows(winner.params, self._kept(args, kwargs)):
            winner = self._search(args, kwargs, key[0])
            if winner.cubin:
                _winners.write(path, winner)
        config = self._config(winner.params)
        values = config.all_kwargs() | ({"ptx_version": winner.ptx_version} if winner.ptx_version else {})
        return config, values, self._kernel.with_cubin(winner.cubin, winner.code)

    def _kept(self, args: Sequence[Any], kwargs: Params) -> list[int]:
        """The places of the configs that the user's own pruning leaves."""
        prune, named = self._space.prune, dict(zip(self.arg_names, args))
        kept = list(prune(self.configs, named, **kwargs)) if prune and self.configs else self.configs
        places = [place for place, config in enumerate(self.configs) if config in kept]
        if self.configs and not places:
            raise InputError("early_config_prune has to return some of the configs that it is given")
        return places or [0]

    def _allows(self, params: Params, kept: list[int]) -> bool:
        allows = self._space.allows
        return params[_CONFIG] in kept and (allows is None or allows(to_json(self._plain(params))))

    def _plain(self, params: Params) -> Params:
        values = self._config(params).all_kwargs().items()
        return {name: value for name, value in values if isinstance(value, str | int | float)}

    def _starts(self, space: Params, kept: list[int]) -> list[Params]:
        def allows(params: Params) -> bool:
            return self._allows(params, kept)

        if not self._space.params:
            return [params for place in kept if allows(params := {_CONFIG: place})]
        search = Search(
            space, constraints=[*self._space.texts, allows], strategy="random", evaluations=_MOST_STARTS + 1
        )
        starts = [candidate.params for candidate in iter(search.ask, None)]
        return starts if len(starts) <= _MOST_STARTS else starts[:_STARTS_IN_LARGE_SPACE]

    def _search(self, args: Sequence[Any], kwargs: Params, device: int) -> Winner:
        kept, compiled = self._kept(args, kwargs), dict[str, Future[_triton.Compiled]]()
        space = {_CONFIG: kept, **self._space.params}
        starts, pool, lock = (
            self._starts(space, kept),
            ThreadPoolExecutor(len(os.sched_getaffinity(0))),
            threading.Lock(),
        )

        def compiling(params: Params) -> Future[_triton.Compiled]:
            name, values = json.dumps(params, sort_keys=True), self._config(params).all_kwargs()
            with lock:
                if name not in compiled:
                    compiled[name] = pool.submit(self._kernel.compile, args, kwargs | values, device)
                return compiled[name]

        def generate(config: str) -> tuple[str, list[int]]:
            kernel = compiling(json.loads(config)).result()
            return kernel.ptx, kernel.shape

        try:
            release = pool.submit(toolkit_release, self._options)
            first = next((params for params in starts if compiling(params).exception() is None), None)
            if first is None:
                cause = compiling(starts[0]).exception() if starts else None
                raise InputError(f"no config can be tuned: {cause or 'the constraints allow none'}") from cause
            if ptx_version := compiling(first).result().ptx_version_for(release.result()):
                kwargs = kwargs | {"ptx_version": ptx_version}
                compiled.clear()
            pool.submit(compiling(first).result().build_launcher)
            for params in starts:
                compiling(params)
            allows = (lambda config: self._allows(json.loads(config), kept)) if self._space.allows else None
            baseline, (progress, options) = compiling(first).result(), self._options_for(len(starts))
            with tempfile.TemporaryDirectory(prefix="warptune-") as scratch:
                job = self._job(baseline, space, first, Path(scratch))
                parts = (allows, generate, to_json(starts))
                fields, text, cubin = run_job(job, Path(scratch), {"arch": baseline.arch} | options, parts, progress)
                self.result = Result(fields, text)
                self.result.blob = None
            if self.result.verdict == "interrupted":
                raise KeyboardInterrupt
            if not self.result.verified:
                warnings.warn(
                    f"the outputs of {baseline.name} cannot be compared, so it keeps its first config", stacklevel=4
                )
                return Winner(first, "", b"")
            params = {name: self.result.params[name] for name in first}
            return Winner(params, _triton.code_hash(compiling(params).result().ptx), cubin, ptx_version)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _options_for(self, starts: int) -> tuple[bool, Params]:
        options = {"cold_cache": True, "controls": "ptx", "pool_size": _POOL_SIZE, **self._options}
        if options.get("time_budget") is None:
            options.setdefault("generations", math.ceil(starts / _POOL_SIZE) + _FURTHER_POOLS)
        return bool(options.pop("progress")), options

    def _job(self, baseline: _triton.Compiled, space: Params, first: Params, folder: Path) -> Params:
        (folder / "kernel.ptx").write_text(baseline.ptx, encoding="utf-8")
        return {
            "source": "kernel.ptx",
            "kernel": baseline.name,
            "arguments": baseline.entries(folder),
            "grid": baseline.shape[:3],
            "block": baseline.shape[3:6],
            "parameters": space,
            "constraints": self._space.texts,
            "defaults": first,
            "options": baseline.options,
        }


class _Space:
    def __init__(self, params: Mapping[str, Any], constraints: Constraints, prune: Callable[..., Any] | None) -> None:
        self.params, self.prune = dict(params), prune
        self.texts, self.allows = split(constraints)


def autotune(
    configs: Iterable[Any] | None = None,
    key: Iterable[str] | None = None,
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    constraints: Constraints = (),
    progress: bool = False,
    **options: Any,
) -> Callable[[Any], Autotuner]:
    """Tunes a Triton kernel over `configs`, over the values in `params`, and over the controls of its PTX.

    Candidates run in another process, on copies of the arguments, so nothing has to be reset or restored.
    Each other keyword is an option of `tune`, such as `time_budget`.
    """
    import triton

    expect("configs", configs or (), Iterable, "a list of triton.Config")
    listed, keys = list(configs or ()), [key] if isinstance(key, str) else list(key or ())
    for config in listed:
        expect("each of the configs", config, triton.Config, "a triton.Config")
    for name in ("warmup", "rep", "use_cuda_graph", "do_bench", "cache_results"):
        options.pop(name, None)
    if options.pop("pre_hook", None) or options.pop("post_hook", None):
        raise InputError("candidates run in another process, so warptune.autotune takes no pre_hook or post_hook")
    space = _Space(params or {}, constraints, (prune_configs_by or {}).get("early_config_prune"))
    return lambda fn: Autotuner(fn, listed, keys, space, options | {"progress": progress})
