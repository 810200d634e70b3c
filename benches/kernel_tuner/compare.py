"""Tunes one reduction over the same 150 configurations with Kernel Tuner and with warptune.

docs/benchmarks.md gives the method. It needs a GPU, and:

    pip install . kernel_tuner cupy-cuda13x
    python3 benches/kernel_tuner/compare.py
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

Config = dict[str, int]

COUNT = 64 << 20
SPACE = {"BLOCK": [64, 128, 256, 512, 1024], "BLOCKS_PER_SM": [1, 2, 4, 8, 16, 32], "ITEMS": [1, 2, 4, 8, 16]}
POINTS = 150
ROUNDS = 41
LAUNCHES = 20


def multiprocessors() -> int:
    import cupy

    return int(cupy.cuda.Device().attributes["MultiProcessorCount"])


def run_kernel_tuner(back_end: str) -> None:
    """Prints its winner and the time of its one call, which leaves out its imports and reading the input."""
    from kernel_tuner.interface import tune_kernel

    values, expected, sms = np.load("input.npy"), np.load("total.npy"), multiprocessors()
    start = time.perf_counter()
    results, _ = tune_kernel(
        "reduce",
        Path("reduction.cu").read_text(),
        f"{sms} * BLOCKS_PER_SM",
        [values, np.int32(COUNT), np.zeros(1, np.uint64)],
        SPACE,
        grid_div_x=[],
        block_size_names=["BLOCK"],
        answer=[None, None, expected],
        lang=back_end,
        quiet=True,
    )
    seconds = time.perf_counter() - start
    timed = [result for result in results if isinstance(result.get("time"), float)]
    best = min(timed, key=lambda result: result["time"])
    print(json.dumps({"seconds": seconds, "timed": len(timed), "params": {name: best[name] for name in SPACE}}))


def run_warptune() -> None:
    """The same for ours, whose call ends with a race of the finalists and a confirmation."""
    import warptune

    values, expected = np.load("input.npy"), np.load("total.npy")
    multiprocessors()
    start = time.perf_counter()
    result = warptune.tune_kernel(
        "reduction.cu",
        "reduce",
        [values, COUNT, np.zeros(1, np.uint64)],
        SPACE,
        grid="SMS * BLOCKS_PER_SM",
        block="BLOCK",
        reference=[None, None, expected],
        defaults={"BLOCK": 256, "BLOCKS_PER_SM": 4, "ITEMS": 1},
        controls="none",
        progress=False,
    )
    seconds, timed = time.perf_counter() - start, sum(trial.invalid is None for trial in result.trials)
    print(json.dumps({"seconds": seconds, "timed": timed * result.verified, "params": result.params}))


def run_cold(command: list[str], folder: Path) -> str:
    """Gives its output. Every cache starts empty."""
    with tempfile.TemporaryDirectory() as empty:
        caches = {name: f"{empty}/{name}" for name in ["WARPTUNE_CACHE", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"]}
        done = subprocess.run(command, cwd=folder, env=os.environ | caches, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def write_inputs(folder: Path, source: str) -> None:
    values = np.random.default_rng(0).integers(0, 256, COUNT, dtype=np.int32)
    np.save(folder / "input.npy", values)
    np.save(folder / "total.npy", values.sum(dtype=np.uint64, keepdims=True))
    (folder / "reduction.cu").write_text(source)


def measure_again(folder: Path, source: str, configs: list[Config]) -> list[float]:
    """The median milliseconds of each, in turns, by CuPy and neither tuner."""
    import cupy

    values, total = cupy.asarray(np.load(folder / "input.npy")), cupy.zeros(1, cupy.uint64)
    options = [tuple(f"-D{name}={value}" for name, value in config.items()) for config in configs]
    kernels = [cupy.RawKernel(source, "reduce", options=defines) for defines in options]
    times: list[list[float]] = [[] for _ in configs]
    for turn in range(ROUNDS * len(configs)):
        which, start, end = turn % len(configs), cupy.cuda.Event(), cupy.cuda.Event()
        shape = (multiprocessors() * configs[which]["BLOCKS_PER_SM"],), (configs[which]["BLOCK"],)
        for launch in range(-2, LAUNCHES):
            if launch == 0:
                start.record()
            kernels[which](*shape, (values, np.int32(COUNT), total))
        end.record()
        end.synchronize()
        times[which].append(cupy.cuda.get_elapsed_time(start, end) / LAUNCHES)
    return [statistics.median(each) for each in times]


def compare(source: str, back_end: str, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, winners = Path(name), []
        write_inputs(folder, source)
        for _ in range(repeats):
            lines = [[sys.executable, str(Path(__file__).resolve()), "--child", it] for it in (back_end, "warptune")]
            theirs, ours = (json.loads(run_cold(line, folder).splitlines()[-1]) for line in lines)
            if (theirs["timed"], ours["timed"]) != (POINTS, POINTS):
                sys.exit(f"not every configuration was timed and verified:\n{theirs}\n{ours}")
            ratio = theirs["seconds"] / ours["seconds"]
            print(f"Kernel Tuner: {theirs['seconds']:.2f} s, warptune: {ours['seconds']:.2f} s, {ratio:.1f}x")
            winners += [theirs["params"], ours["params"]]
        # Only now does this process touch the GPU.
        for place, ms in enumerate(measure_again(folder, source, winners)):
            print(f"  {['Kernel Tuner', 'warptune'][place % 2]} chose {winners[place]}: {ms:.5f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--back-end", default="cupy", help="Kernel Tuner's: cupy or nvcuda")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--all-differ", action="store_true", help="have the source read every parameter")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return run_warptune() if options.child == "warptune" else run_kernel_tuner(options.child)
    source = Path(__file__).with_name("reduction.cu").read_text()
    if options.all_differ:
        source = source.replace("tile += gridDim.x", "tile += gridDim.x / BLOCKS_PER_SM * BLOCKS_PER_SM")
    compare(source, options.back_end, options.repeats)


if __name__ == "__main__":
    main()
