"""Joins its standard streams to those of a shell in a Modal sandbox, which it ends on every way out.

Its arguments are `check`, or `serve IMAGE GPU SECONDS`, where GPU may be empty.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    import modal

# Modal buffers 2 MiB of input at most.
CHUNK = 1 << 19
CORES = 4
# This ends a sandbox whose relay was killed outright, once its worker has given up on the client.
IDLE_SECONDS = 120


def check() -> None:
    """Reads Modal's settings, and asks its service nothing."""
    try:
        from modal.config import config
    except ImportError:
        sys.exit(f"Modal is not installed for {sys.executable}: pip install modal, or set WARPTUNE_PYTHON")
    if not (config.get("token_id") and config.get("token_secret")):
        sys.exit("Modal is installed, but not signed in: run `modal setup`")


def copy(chunks: Iterable[bytes], output: BinaryIO) -> None:
    for chunk in chunks:
        output.write(chunk)
        output.flush()


def build_image(tag: str, app: "modal.App") -> "modal.Image":
    """Adds Python only to an image that has none. Added to another, it would hide that one's packages."""
    import modal

    if "nvidia/cuda:" not in tag:
        try:
            own = modal.Image.from_registry(tag).entrypoint([])
            return own.run_commands("command -v python3 || command -v python").build(app)
        except modal.exception.RemoteError:
            # If the build failed for another reason, the next one says why.
            pass
    return modal.Image.from_registry(tag, add_python="3.12").entrypoint([]).build(app)


def serve(tag: str, gpu: str, seconds: int) -> None:
    import modal

    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    app = modal.App.lookup("warptune", create_if_missing=True)
    image = build_image(tag, app)

    # From here a signal must not end this before it has ended the sandbox.
    is_over = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: is_over.set())

    failures: list[Exception] = []

    def start(work: Callable[[], None]) -> None:
        def until_done() -> None:
            try:
                work()
            except Exception as failure:  # noqa: BLE001
                failures.append(failure)
            is_over.set()

        threading.Thread(target=until_done, daemon=True).start()

    sandbox = modal.Sandbox.create(
        app=app, image=image, gpu=gpu or None, cpu=CORES, timeout=seconds, idle_timeout=IDLE_SECONDS
    )

    def talk() -> None:
        # This waits until the sandbox has a machine.
        shell = sandbox.exec("sh", "-c", "exec sh 2>&1", text=False, timeout=seconds)

        def send() -> None:
            while data := os.read(0, CHUNK):
                shell.stdin.write(data)
                shell.stdin.drain()

        start(send)
        copy(shell.stdout, output)

    try:
        start(talk)
        while not is_over.wait(0.1):
            if os.getppid() != PARENT:
                break
    finally:
        sandbox.terminate()
    for failure in failures:
        print(f"Modal: {failure!r}", file=sys.stderr, flush=True)
    # The other threads may be inside Modal, which would hold up an orderly exit.
    os._exit(1 if failures else 0)


PARENT = os.getppid()

if __name__ == "__main__":
    check()
    if sys.argv[1] == "serve":
        serve(sys.argv[2], sys.argv[3], int(sys.argv[4]))
