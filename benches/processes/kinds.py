"""Tunes each kind of program, and the same kernel in a standalone .cu, and then runs it by `tune exec`. It needs a GPU.

python3 benches/processes/kinds.py [--tune PATH] [--seconds N] [--pairs N] [CASE...]

Each search starts from an empty cache of warptune's. The PyTorch case expects that its extension has been built once.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent.parent / "examples"
CMAKE = "cmake -B build && cmake --build build"
# With other values, this macro of the host's would first be searched by whole runs.
ONE_GRID = "--param BLOCKS_PER_SM=4"


@dataclass
class Case:
    folder: str
    program: str
    tuning: str
    # The same kernel with the same controls, from sources.
    standalone: str
    # What builds the program, if it is run by that name.
    build: str = "true"


CASES = {
    "cmake": Case(
        "cmake",
        "build/histogram",
        f"--build '{CMAKE}' --run build/histogram {ONE_GRID}",
        f"histogram.cu main.cpp {ONE_GRID}",
        CMAKE,
    ),
    "prebuilt": Case(
        ".",
        "./graph plain",
        "-- ./graph plain",
        "graph.cu --exec-args plain --controls ptx",
        "nvcc -O3 -arch=sm_90 graph.cu -o graph",
    ),
    "pytorch": Case("pytorch", "python3 model.py", "-- python3 model.py", f"{HERE}/normalise.cu --controls ptx"),
    "triton": Case("triton", "python3 softmax.py", "-- python3 softmax.py", f"{HERE}/softmax.cu --controls ptx"),
    "cupy": Case("cupy", "python3 clusters.py", "-- python3 clusters.py", f"{HERE}/nearest.cu"),
    "graph": Case(".", "./graph", "graph.cu", "graph.cu --exec-args plain", "nvcc -O3 -arch=sm_90 graph.cu -o graph"),
}


def summary(result: dict[str, Any]) -> dict[str, Any]:
    fields = ["verdict", "verified", "timer", "speedup", "interval", "kernel_speedup", "exec_speedup", "program_starts"]
    pace = result["distinct"] / result["search_seconds"]
    return {"pace": pace, "total_seconds": result["total_seconds"]} | {field: result[field] for field in fields}


def measure(case: Case, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    def run(line: str, cache: str = "cache") -> str:
        environment = {**os.environ, "WARPTUNE_CACHE": str(folder / cache)}
        return subprocess.check_output(line, shell=True, cwd=folder, env=environment, text=True)

    tune = f"{shlex.quote(options.tune)} --json --time-budget {options.seconds}"
    if not case.tuning.startswith("--build"):
        run(case.build)
    row: dict[str, Any] = summary(json.loads(run(f"{tune} -o winners.bin {case.tuning}")))
    row["standalone"] = summary(json.loads(run(f"{tune} -o standalone.bin {case.standalone}", "other cache")))
    if row["exec_speedup"] and options.pairs:
        run(case.build)
        ways = [
            case.program,
            f"{shlex.quote(options.tune)} exec --strict --apply-controls winners.bin -- {case.program}",
        ]
        outputs = [[run(way) for way in ways] for _ in range(options.pairs)]
        timer = re.compile(r"Time = (\S+) ms")
        times = [statistics.median(float(timer.findall(pair[side])[0]) for pair in outputs) for side in (0, 1)]
        row["by_exec"] = times[0] / times[1]
        row["same_output"] = len({timer.sub("", output) for pair in outputs for output in pair}) == 1
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", default="tune")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("cases", nargs="*", default=[*CASES])
    options = parser.parse_args()
    for name in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(shutil.copytree(EXAMPLES / CASES[name].folder, Path(scratch, name)))
            print(json.dumps({"case": name} | measure(CASES[name], folder, options)), flush=True)


if __name__ == "__main__":
    main()
