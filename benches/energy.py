"""Tunes a program for energy, and then reads the GPU's counter around whole runs of it, plain and tuned, by turns.

    python3 benches/energy.py [--tune PATH] benches/upsample.cu 20 30000

After the source come the arguments to tune with, and those of a long run.
The reading goes straight to NVML. It covers all of a run, so the long one should keep the GPU busy for seconds.
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import tempfile
import time


def joules() -> float:
    nvml, device, millijoules = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    failed = (
        nvml.nvmlInit_v2()
        or nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(device))
        or nvml.nvmlDeviceGetTotalEnergyConsumption(device, ctypes.byref(millijoules))
    )
    if failed:
        raise SystemExit(f"NVML failed with error {failed}")
    return millijoules.value / 1e3


def joules_of(command: list[str]) -> float:
    before = joules()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    # The counter lags.
    time.sleep(0.2)
    return joules() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", default="tune")
    parser.add_argument("--seconds", default="5")
    parser.add_argument("--pairs", type=int, default=3)
    for name in ("source", "short", "long"):
        parser.add_argument(name)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        line = [options.tune, options.source, "--exec-args", options.short, "--objective=energy", "--json"]
        line += ["--time-budget", options.seconds, "-o", f"{folder}/best.bin", "--run-dir", f"{folder}/run"]
        result = json.loads(subprocess.check_output(line))
        print(json.dumps({name: result[name] for name in ("verdict", "verified", "speedup", "energy")}), flush=True)
        if result["verdict"] != "improved":
            return
        ways = {f"{folder}/plain": [], f"{folder}/tuned": [f"--apply-controls={folder}/best.bin"]}
        for program, more in ways.items():
            subprocess.run(
                [options.tune, "nvcc", *more, "-O3", "-arch=native", options.source, "-o", program], check=True
            )
        pairs = [[joules_of([program, *options.long.split()]) for program in ways] for _ in range(options.pairs)]
    plain, tuned = map(statistics.median, zip(*pairs))
    print(f"whole runs took {plain:.1f} J plain and {tuned:.1f} J tuned: {plain / tuned:.3f}x; each pair: {pairs}")


if __name__ == "__main__":
    main()
