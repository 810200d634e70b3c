"""What the command line does, as objects."""

import importlib.metadata
import json
import os
import shlex
import shutil
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _native
from ._errors import InputError, expect
from ._search import Trial
from ._space import Params

PathLike = str | os.PathLike[str]
KernelParts = tuple[Callable[[str], bool] | None, Callable[[str], tuple[str, Sequence[int]]] | None, str]


class Blob:
    """A saved result: its `params`, `controls` and `winners`, and what it was `tuned_for`. It prints as `tune show` does."""

    def __init__(self, path: PathLike) -> None:
        expect("a blob", path, str | os.PathLike, "a path")
        self.path = Path(path).absolute()
        fields, self._text = _native.show(path)
        self.json: dict[str, Any] = json.loads(fields)
        self.params: Params = self.json["params"]
        self.controls: list[dict[str, Any]] = self.json["controls"]
        self.winners: list[dict[str, Any]] = self.json["winners"]
        self.tuned_for: dict[str, Any] | None = self.json["tuned_for"]

    def command(self, command: str | Sequence[PathLike]) -> list[str]:
        """The words that run `command` with the winners swapped in, for `subprocess.run`."""
        return [_PROGRAM, "exec", "--apply-controls", str(self.path), "--", *_words(command)]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return self._text


class Result:
    """What a run found. It prints as `tune` does, and `json` has all that `--json` gives."""

    def __init__(self, fields: str, text: str) -> None:
        self.json: dict[str, Any] = json.loads(fields)
        self._text = text
        self.trials = [Trial(**record) for record in self.json.pop("records")]
        self.verdict: str = self.json["verdict"]
        self.verified: bool = self.json["verified"]
        self.speedup: float | None = self.json["speedup"]
        self.interval: tuple[float, float] | None = self.json["interval"] and tuple(self.json["interval"])
        self.baseline_ms: float | None = self.json["baseline"]
        self.best_ms: float | None = self.json["best"]
        self.params: Params = self.json["params"]
        self.kernels: list[dict[str, Any]] = self.json["kernels"]
        self.warnings: list[str] = self.json["warnings"]
        self.blob = Blob(self.json["config_path"]) if self.json["config_path"] else None

    @property
    def records(self) -> list[dict[str, Any]]:
        """The trials, as `pandas.DataFrame` takes them."""
        return [trial.as_record() for trial in self.trials]

    def __repr__(self) -> str:
        return self._text


def load(path: PathLike) -> Blob:
    """Opens a blob."""
    return Blob(path)


def tune(command: str | os.PathLike[str] | Sequence[PathLike] = (), *, progress: bool = True, **options: Any) -> Result:
    """Tunes a command, or sources, a job file or a capture, as `tune OPTIONS -- COMMAND` does.

    Each keyword is an option of `tune`: `time_budget=20` is `--time-budget 20`. Ctrl-C ends the run with its best so far.
    """
    words = _words(command)
    if not words and not options.keys() & {"build", "run"}:
        raise InputError("there is nothing to tune: give a command or sources, or build= and run=")
    fields, text, _ = run(["--", *words] if words else [], options, None, progress)
    return Result(fields, text)


def run(
    inputs: list[str], options: Mapping[str, Any], kernel: KernelParts | None, progress: bool
) -> tuple[str, str, bytes]:
    def show(line: str) -> None:
        if progress:
            print(line, file=sys.stderr, flush=True)

    has_bar = progress and sys.stderr is sys.__stderr__ and os.isatty(2)
    words = [word for name, value in options.items() for word in _option(name, value)]
    finished = _native.tune(words + inputs, kernel, None if has_bar else show)
    for warning in [] if progress else json.loads(finished[0])["warnings"]:
        warnings.warn(warning, stacklevel=3)
    return finished


def toolkit_release(options: Mapping[str, Any]) -> str:
    return _native.toolkit_release(options.get("nvcc"), bool(options.get("fetch_toolkit")))


def _option(name: str, value: Any) -> list[str]:
    """A list gives it once for each item, and a dict once for each of its NAME=VALUES."""
    option = f"--{name.replace('_', '-')}"
    if value is None or isinstance(value, bool):
        return [option] if value else []
    if isinstance(value, Mapping):
        lists = {
            key: each if isinstance(each, Iterable) and not isinstance(each, str) else [each]
            for key, each in value.items()
        }
        value = [f"{key}={','.join(map(str, values))}" for key, values in lists.items()]
    items = value if isinstance(value, list | tuple) else [value]
    return [f"{option}={os.fspath(item) if isinstance(item, os.PathLike) else item}" for item in items]


def _words(command: str | os.PathLike[str] | Sequence[PathLike]) -> list[str]:
    expect("the command", command, Sequence | os.PathLike, "a string or a list of words")
    if isinstance(command, os.PathLike):
        return [os.fspath(command)]
    try:
        return (
            shlex.split(command)
            if isinstance(command, str)
            else [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in command]
        )
    except ValueError as error:
        raise InputError(f"the command cannot be split into words: {error}") from None


def _find_program() -> str:
    """The `tune` that came in the wheel, whether or not its folder is on the PATH."""
    installed = (file for each in importlib.metadata.distributions(name="warptune") for file in each.files or [])
    files = [Path(str(file.locate())) for file in installed if file.name == "tune"]
    beside = Path(__file__).parent.parent / "bin" / "tune"
    return next((str(file.resolve()) for file in [*files, beside] if file.is_file()), shutil.which("tune") or "tune")


_PROGRAM = _find_program()
_native.declare_program(_PROGRAM)
