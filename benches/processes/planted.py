"""Captures any command, replays its top kernel, and sees whether wrong candidates are caught. It needs a GPU.

python3 benches/processes/planted.py [--tune PATH] -- COMMAND...

The faults are planted by a ptxas of our own, which spoils that kernel whenever its PTX is not the captured one.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

FAULTS = ["no writes", "last bit"]
STORE = re.compile(r"(\bst(?:\.[\w:]+)*?(?:\.v\d)?\.[bsuf]\d+\s+\[[^\]]*\],\s*\{?\s*)(%(?:rd|fd|rs|r|f)\d+)")
REGISTER_BITS = {"%rs": 16, "%r": 32, "%f": 32, "%rd": 64, "%fd": 64}


def span_of(kernel: str, ptx: str) -> tuple[int, int, int]:
    """Where the kernel starts, where its body does, and where it ends."""
    start = ptx.index(f".entry {kernel}(")
    body, depth = ptx.index("{", start) + 1, 1
    for brace in re.compile("[{}]").finditer(ptx, body):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return start, body, brace.start()
    raise ValueError(f"{kernel} has no end")


def flip_last_bit(line: str) -> str:
    """Has a store to global memory write a value whose last bit is wrong."""
    store = STORE.search(line)
    if not store or re.search(r"\.(?:shared|local|param)", store[1]):
        return line
    bits = REGISTER_BITS[store[2].rstrip("0123456789")]
    return f"{{ .reg .b{bits} wrong; xor.b{bits} wrong, {store[2]}, 1; {line[: store.start(2)]}wrong{line[store.end() :]} }}"


def spoil(ptx: str, kernel: str, fault: str) -> str:
    _, body, end = span_of(kernel, ptx)
    spoilt = (
        "ret;" + ptx[body:end] if fault == "no writes" else "\n".join(map(flip_last_bit, ptx[body:end].split("\n")))
    )
    return ptx[:body] + spoilt + ptx[end:]


def act_as_ptxas(real: str, capture: str, fault: str, words: list[str]) -> int:
    """Spoils each captured kernel whose PTX has been changed."""

    def code(kernel: str, ptx: str) -> str:
        start, _, end = span_of(kernel, ptx)
        return ptx[start:end]

    launches = json.loads(Path(capture, "capture.json").read_text())["launches"]
    captured = {launch["kernel"]: Path(capture, launch["ptx"]) for launch in launches}
    with tempfile.NamedTemporaryFile("w", suffix=".ptx") as copy:
        for place, word in enumerate(words):
            ptx = Path(word).read_text() if word.endswith(".ptx") and Path(word).is_file() else ""
            here = [kernel for kernel in captured if f".entry {kernel}(" in ptx]
            changed = [kernel for kernel in here if code(kernel, ptx) != code(kernel, captured[kernel].read_text())]
            for kernel in changed:
                ptx = spoil(ptx, kernel, fault)
            if changed:
                copy.write(ptx)
                copy.flush()
                words[place] = copy.name
        return subprocess.run([real, *words], check=False).returncode


def faulty_nvcc(folder: Path, capture: Path, fault: str) -> Path:
    """Makes a toolkit that is the machine's, but for its ptxas. nvcc has to be a copy in order to use that."""
    real = Path(os.environ.get("CUDACXX") or shutil.which("nvcc") or "nvcc").resolve().parent
    (folder / "bin").mkdir(parents=True)
    for part in [*real.parent.iterdir(), *real.iterdir()]:
        if part.name not in ("bin", "nvcc", "ptxas"):
            (folder / part.relative_to(real.parent)).symlink_to(part)
    words = [sys.executable, "-S", __file__, "--as-ptxas", str(real / "ptxas"), str(capture), fault]
    (folder / "bin/ptxas").write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    (folder / "bin/ptxas").chmod(0o755)
    return Path(shutil.copy(real / "nvcc", folder / "bin"))


def main() -> int:
    if sys.argv[1:2] == ["--as-ptxas"]:
        return act_as_ptxas(sys.argv[2], sys.argv[3], sys.argv[4], sys.argv[5:])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", default="tune")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder, saved = Path(scratch), Path(scratch, "capture")
        subprocess.run([options.tune, "capture", "-o", saved, "--", *options.command], stdout=sys.stderr, check=True)
        index = json.loads((saved / "capture.json").read_text())
        top = index["kernels"][0]

        def tune(name: str, *more: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
            run = folder / name
            words = [options.tune, str(saved), "--kernel", top["name"], "--json", "--run-dir", str(run), *more]
            environment = {**os.environ, "WARPTUNE_CACHE": str(folder / f"{name} cache")}
            done = subprocess.run([*words, "-o", f"{run}.bin"], env=environment, stdout=subprocess.PIPE, check=False)
            journals = [path.read_text().splitlines()[1:] for path in run.glob("*.jsonl")]
            return json.loads(done.stdout or "{}"), [json.loads(line) for lines in journals for line in lines]

        result, _ = tune("sound", "--generations", "1", "--pool-size", "6")
        row = {"kernel": top["name"], "share": round(top["share"], 2)}
        row |= {field: result.get(field) for field in ("distinct", "invalid", "verdict", "verified")}
        for fault in FAULTS:
            nvcc = faulty_nvcc(folder / f"{fault} toolkit", saved, fault)
            _, trials = tune(fault, "--nvcc", str(nvcc), "--generations", "1", "--pool-size", "6")
            # A candidate whose controls changed nothing was not spoilt, and is a repeat of the baseline.
            spoilt = [trial for trial in trials if trial.get("invalid") or not trial["details"]["repeat"]]
            causes = [trial["invalid"]["cause"] if trial.get("invalid") else "passed" for trial in spoilt]
            row[fault] = {cause: causes.count(cause) for cause in causes}
            # Nor was one spoilt that sets only options of ptxas, so the reader has to see what passed.
            row[fault]["those that passed"] = [trial["params"] for trial in spoilt if not trial.get("invalid")]
        print(json.dumps(row))
    return 0


if __name__ == "__main__":
    sys.exit(main())
