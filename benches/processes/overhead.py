"""Measures what `tune exec` adds to a launch and to a start, against plain runs in turns. It needs a GPU.

python3 benches/processes/overhead.py [--tune PATH] [--rounds N] [--with-constant]
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

SOURCE = Path(__file__).resolve().with_name("launches.cu")
LAUNCHES = 20000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", default="tune")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--with-constant", action="store_true", help="the kernel reads a __constant__ variable")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:

        def run(*words: str) -> str:
            return subprocess.run(words, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout

        source = [str(SOURCE), *(["-DWITH_CONSTANT"] if options.with_constant else [])]
        tuning = ["--controls", "none", "--param", "STRIDE=8", "--exec-args", "0 4096", "-o", "winners.bin", "--json"]
        arch = json.loads(run(options.tune, *source, *tuning))["conditions"]["arch"]
        run(options.tune, "nvcc", "-O3", f"-arch={arch}", *source, "-o", "launches")
        by_variables = run(options.tune, "exec", "--apply-controls", "winners.bin", "--strict", "--print-env")
        ways = {
            "plain": ["sh", "-c", 'exec "$@"', "sh"],
            "tune exec": [options.tune, "exec", "--apply-controls", "winners.bin", "--strict", "--"],
            "variables": ["sh", "-c", by_variables + 'exec "$@"', "sh"],
        }
        samples: dict[str, list[tuple[float, float]]] = {way: [] for way in ways}
        for way in [*ways] * options.rounds:
            begun = time.perf_counter()
            launch_us, verdict = run(*ways[way], "./launches", str(LAUNCHES), "8").split()
            assert verdict == "PASS"
            # What is left of a run when its launches are taken out.
            samples[way].append(
                (float(launch_us), 1e3 * (time.perf_counter() - begun) - float(launch_us) * LAUNCHES / 1e3)
            )
        for way, pairs in samples.items():
            launch_us_median, start_ms = (statistics.median(column) for column in zip(*pairs, strict=True))
            print(json.dumps({"way": way, "launch_us": round(launch_us_median, 3), "start_ms": round(start_ms, 1)}))


if __name__ == "__main__":
    main()
