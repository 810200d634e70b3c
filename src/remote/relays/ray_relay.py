"""Joins its standard streams to those of a shell in a Ray actor that holds one GPU. Its argument is Ray's address."""

import logging
import os
import subprocess
import sys
import threading
from typing import Any

CHUNK = 1 << 20


class Shell:
    """The actor. When it goes, the shell's input closes, which ends the worker."""

    def __init__(self) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(["sh"], stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT)

    def write(self, data: bytes) -> None:
        assert self.process.stdin
        if data:
            self.process.stdin.write(data)
            self.process.stdin.flush()
        else:
            self.process.stdin.close()

    def read(self) -> bytes:
        assert self.process.stdout
        return os.read(self.process.stdout.fileno(), CHUNK)


def main(address: str) -> None:
    try:
        import ray
    except ImportError:
        sys.exit(f"Ray is not installed for {sys.executable}: pip install ray, or name a Python with WARPTUNE_PYTHON")

    # Ray prints too, so the real output is kept apart.
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    output.write(b"warptune: places %d\n" % ray.available_resources().get("GPU", 0))
    output.flush()
    if not ray.cluster_resources().get("GPU"):
        print("the Ray cluster has no GPU yet", file=sys.stderr, flush=True)
    actor: Any = ray.remote(Shell)
    shell = actor.options(num_gpus=1, max_concurrency=2, max_restarts=0).remote()

    def send() -> None:
        try:
            while data := os.read(0, CHUNK):
                ray.get(shell.write.remote(data), timeout=None)
            ray.get(shell.write.remote(b""), timeout=5)
        except ray.exceptions.RayError:
            os._exit(1)

    threading.Thread(target=send, daemon=True).start()
    try:
        while data := ray.get(shell.read.remote()):
            output.write(data)
            output.flush()
    except ray.exceptions.RayError as error:
        sys.exit(f"the Ray actor ended: {type(error).__name__}")


if __name__ == "__main__":
    main(sys.argv[1])
