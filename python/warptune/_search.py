"""The genetic search, with any Python function as its objective."""

import json
import math
import numbers
import os
import queue
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, SupportsFloat

from . import _native
from ._errors import InputError, expect
from ._space import CompilerSpace, Constraints, Params, split, to_json

INVALID_SCORE = math.inf
"""The score of a candidate that failed. It never wins, whether the search minimises or maximises."""

Score = SupportsFloat | Sequence[SupportsFloat] | Mapping[str, SupportsFloat]
Direction = Literal["minimize", "maximize"]

_TICK_SECONDS = 0.02
_SECONDS_BETWEEN_LINES = 5.0


@dataclass(frozen=True)
class Candidate:
    """One config to be scored. In a compiler's space, `hex` is its blob."""

    index: int
    params: Params
    hex: str | None


@dataclass(frozen=True)
class Trial:
    """A candidate, and how it did. One that has no `scores` says why it is `invalid`."""

    index: int
    params: Params
    scores: dict[str, float]
    invalid: str | None
    seconds: float
    hex: str | None = None
    figures: dict[str, int] | None = None

    @property
    def score(self) -> float:
        """That of the first objective, or INVALID_SCORE."""
        return next(iter(self.scores.values()), INVALID_SCORE)

    def as_record(self) -> dict[str, Any]:
        """One row of a table. A parameter whose name is taken gets `param:` before it."""
        own = {"trial": self.index, **self.scores, "invalid": self.invalid, "seconds": self.seconds}
        own |= self.figures or {}
        return {f"param:{name}" if name in own else name: value for name, value in self.params.items()} | own


@dataclass(frozen=True)
class SearchResult:
    """`front` has the trials that no other beats in every objective. With no valid trial, `best` is None."""

    trials: list[Trial]
    best: Trial | None
    front: list[Trial]
    stop_reason: str

    @property
    def records(self) -> list[dict[str, Any]]:
        """The trials, as `pandas.DataFrame` takes them."""
        return [trial.as_record() for trial in self.trials]

    def __repr__(self) -> str:
        return f"SearchResult(best={self.best}, {len(self.trials)} trials, stop_reason={self.stop_reason!r})"


class Search:
    """Minimises or maximises `objective` over `space`, by `run`, or by `ask` and `tell`.

    The objective gets a dict of the parameters' values, or in a CompilerSpace the candidate's blob as hex.
    """

    def __init__(
        self,
        space: Mapping[str, Any] | CompilerSpace,
        objective: Callable[[Any], Score] | None = None,
        *,
        constraints: Constraints = (),
        maximize: bool = False,
        objectives: Mapping[str, Direction] | Sequence[str] = ("score",),
        evaluations: int | None = None,
        time_budget: float | None = None,
        patience: int | None = None,
        target: float | None = None,
        timeout: float | None = None,
        workers: int = 1,
        seed: int = 0,
        strategy: Literal["genetic", "random"] = "genetic",
        start_from: Iterable[Params] = (),
        journal: str | os.PathLike[str] | None = None,
        resume: bool = False,
    ) -> None:
        for name, count in {
            "workers": workers,
            "seed": seed,
            "evaluations": evaluations or 0,
            "patience": patience or 0,
        }.items():
            expect(name, count, numbers.Integral, "a whole number")
        for name, number in {"timeout": timeout, "time_budget": time_budget, "target": target}.items():
            expect(name, number or 0, numbers.Real, "a number")
        if objective is not None and not callable(objective):
            raise InputError(f"the objective has to be a function, and is {objective!r:.100}")
        if workers < 1 or timeout is not None and not timeout > 0:
            raise InputError("workers has to be at least 1, and timeout more than 0")
        if resume and journal is None:
            raise InputError("resume needs the journal to go on from")
        if not resume and journal is not None and os.path.exists(journal):
            raise InputError(f"{journal} is there already; go on from it with resume=True, or name another journal")
        names = [objectives] if isinstance(objectives, str) else list(objectives)
        usual = "maximize" if maximize else "minimize"
        directions = objectives if isinstance(objectives, Mapping) else {}
        texts, allows = split(constraints)
        compiler = {"release": space.release, "controls": space.controls} if isinstance(space, CompilerSpace) else None
        settings = {
            "compiler": compiler,
            "objectives": [(name, directions.get(name, usual)) for name in names],
            "strategy": strategy,
            "seed": seed,
            "evaluations": evaluations,
            "time_budget": time_budget,
            "patience": patience,
            "target": target,
            "start_from": [start_from] if isinstance(start_from, Mapping) else list(start_from or ()),
            "journal": journal,
            "resume": resume,
        }
        parameters = space.macros if isinstance(space, CompilerSpace) else space
        file = to_json({"parameters": parameters, "constraints": texts})
        self._study = _native.Study(file, allows, to_json(settings))
        self._objective, self._names, self._timeout, self._workers = objective, names, timeout, workers

    def ask(self) -> Candidate | None:
        """The next candidate, or None once the search has ended. Several may be out at once."""
        asked = self._study.ask()
        return None if asked is None else Candidate(asked[0], json.loads(asked[1]), asked[2])

    def tell(self, candidate: Candidate, score: Score | BaseException) -> None:
        """Records a score, one for each objective, or the exception that scoring the candidate raised."""
        expect("what is told", candidate, Candidate, "a candidate that ask gave")
        if isinstance(score, BaseException):
            return self._study.fail(candidate.index, f"it raised {score!r}", False)
        try:
            scores = self._numbers(score)
        except (TypeError, ValueError, KeyError, OverflowError):
            why = f"it gave {score!r:.200}, where a number is needed for {' and '.join(self._names)}"
            return self._study.fail(candidate.index, why, False)
        self._study.tell(candidate.index, scores)

    @property
    def result(self) -> SearchResult:
        """The trials so far."""
        result = json.loads(self._study.result())
        trials = {record["index"]: Trial(**record) for record in result["trials"]}
        front = [trials[index] for index in result["front"]]
        return SearchResult(list(trials.values()), trials.get(result["best"]), front, result["stop_reason"])

    def run(self, *, progress: bool = True) -> SearchResult:
        """Scores candidates until the search ends. Ctrl-C ends it at once, with the stop reason `cancelled`."""
        objective = self._objective
        if objective is None:
            raise InputError("this search has no objective, so it can only be asked and told")

        def score(candidate: Candidate) -> Score | BaseException:
            try:
                return objective(dict(candidate.params) if candidate.hex is None else candidate.hex)
            except (Exception, SystemExit) as error:  # noqa: BLE001
                return error

        status = _Status(self._study, progress)
        try:
            if self._workers == 1 and self._timeout is None:
                while candidate := self.ask():
                    self.tell(candidate, score(candidate))
                    status.show()
            else:
                self._run_in_threads(score, status)
        except KeyboardInterrupt:
            result = self.result
            return SearchResult(result.trials, result.best, result.front, "cancelled")
        finally:
            status.end()
        result = self.result
        if result.trials and result.best is None:
            warnings.warn(f"every trial is invalid; the first {result.trials[0].invalid}", stacklevel=2)
        return result

    def _numbers(self, score: Any) -> list[float]:
        if isinstance(score, Mapping):
            return [float(score[name]) for name in self._names]
        if isinstance(score, str | bytes):
            raise TypeError
        is_several = isinstance(score, Sequence) or getattr(score, "ndim", 0) > 0
        return [float(each) for each in score] if is_several else [float(score)]

    def _run_in_threads(self, score: Callable[[Candidate], Score | BaseException], status: "_Status") -> None:
        """Python cannot stop a thread, so one that is given up is left to end by itself."""
        finished: queue.SimpleQueue[tuple[Candidate, Score | BaseException]] = queue.SimpleQueue()
        deadlines: dict[int, float] = {}

        def work(candidate: Candidate) -> None:
            try:
                finished.put((candidate, score(candidate)))
            except BaseException as error:  # noqa: BLE001
                finished.put((candidate, error))

        while not self._study.is_out_of_time():
            while len(deadlines) < self._workers and (asked := self.ask()):
                deadlines[asked.index] = time.monotonic() + (self._timeout or math.inf)
                threading.Thread(target=work, args=[asked], daemon=True).start()
            if not deadlines:
                return
            try:
                candidate, scored = finished.get(timeout=_TICK_SECONDS)
                if isinstance(scored, KeyboardInterrupt):
                    raise scored
                if deadlines.pop(candidate.index, None) is not None:
                    self.tell(candidate, scored)
            except queue.Empty:
                pass
            for index in [index for index, deadline in deadlines.items() if deadline < time.monotonic()]:
                del deadlines[index]
                self._study.fail(index, f"it did not finish in {self._timeout} s", True)
            status.show()


class _Status:
    """One line that is written over in a terminal or a notebook, and elsewhere a new line now and then."""

    def __init__(self, study: _native.Study, is_shown: bool) -> None:
        self._study, self._is_shown = study, is_shown
        self._is_live = is_shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._due = time.monotonic() + (0 if self._is_live else _SECONDS_BETWEEN_LINES)

    def show(self) -> None:
        if self._is_shown and time.monotonic() >= self._due:
            self._due = time.monotonic() + (0.2 if self._is_live else _SECONDS_BETWEEN_LINES)
            self._print("" if self._is_live else "\n")

    def end(self) -> None:
        if self._is_live:
            self._print("\n")

    def _print(self, ending: str) -> None:
        count, scores = self._study.progress()
        best = "none" if scores is None else ", ".join(f"{score:.6g}" for score in scores)
        line = f"Candidates: {count}, best so far {best}"
        print(f"\r{line:<60}" if self._is_live else line, end=ending, file=sys.stderr, flush=True)
