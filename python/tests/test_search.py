import math
import signal
import threading
import time

import numpy as np
import pandas
import pytest
import warptune
from warptune import INVALID_SCORE, CompilerSpace, InputError, Search

SPACE = {"x": range(100), "mode": ("a", "b"), "y": np.arange(4)}


def distance(params):
    return abs(params["x"] - 42) + params["y"] + (params["mode"] == "a")


def test_the_best_is_found_and_a_seed_repeats():
    first, second = (Search(SPACE, distance, seed=3).run() for _ in range(2))
    assert first.best.params == {"x": 42, "mode": "b", "y": 0} and first.stop_reason == "completed"
    assert [trial.params for trial in first.trials] == [trial.params for trial in second.trials]
    assert pandas.DataFrame(first.records)["score"].min() == 0


def test_constraints_are_text_or_functions():
    constraints = ["x % 10 == 0", lambda params: params["y"] * 30 < params["x"]]
    result = Search(SPACE, distance, constraints=constraints, maximize=True).run()
    assert result.stop_reason == "exhausted" and result.best.params == {"x": 90, "mode": "a", "y": 2}
    with pytest.raises(KeyError, match="z"):
        Search(SPACE, distance, constraints=lambda params: params["z"]).run()


def test_a_failure_costs_one_trial():
    release = threading.Event()

    def objective(params):
        outcomes = [lambda: 1 / 0, release.wait, lambda: INVALID_SCORE, lambda: math.nan, lambda: None, lambda: "3"]
        return [*outcomes, exit, lambda: np.float32(5)][params["n"]]()

    result = Search({"n": range(8)}, objective, timeout=1, maximize=True).run()
    release.set()
    causes = [trial.invalid for trial in sorted(result.trials, key=lambda trial: trial.params["n"])]
    expected = ["ZeroDivisionError", "did not finish in 1 s", "INVALID_SCORE", "NaN", "None", "'3'", "SystemExit"]
    assert all(part in cause for part, cause in zip(expected, causes)) and result.best.score == 5


def test_an_objective_that_always_fails_is_pointed_out():
    with pytest.warns(UserWarning, match="KeyError"):
        assert Search(SPACE, lambda params: params["z"], evaluations=3).run().best is None


def test_several_objectives_have_a_front():
    def objective(params):
        return {"size": params["n"], "speed": min(params["n"], 3)}

    result = Search({"n": range(1, 6)}, objective, objectives={"size": "minimize", "speed": "maximize"}).run()
    assert [trial.params["n"] for trial in result.front] == [1, 2, 3]


def test_candidates_are_told_in_any_order_and_once():
    search = Search({"n": range(5)})
    asked = list(iter(search.ask, None))
    for candidate in reversed(asked):
        search.tell(candidate, -candidate.params["n"])
    assert search.result.best.params == {"n": 4}
    with pytest.raises(InputError, match="told before"):
        search.tell(asked[0], 1)


@pytest.mark.parametrize("workers", [1, 3])
def test_ctrl_c_keeps_the_best_so_far_and_a_resume_repeats_nothing(workers):
    seen, release = [], threading.Event()

    def interrupted(params):
        seen.append(params)
        if len(seen) == 10:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return distance(params) if len(seen) < 10 else release.wait()

    settings = {"journal": "search.jsonl", "evaluations": 30}
    stopped = Search(SPACE, interrupted, workers=workers, **settings).run()
    release.set()
    assert stopped.stop_reason == "cancelled" and stopped.best is not None
    with pytest.raises(InputError, match="search.jsonl"):
        Search(SPACE, distance, **settings)
    again = []
    resumed = Search(SPACE, lambda params: again.append(params) or 1, resume=True, **settings).run()
    assert len(resumed.trials) == 30 and not any(trial.params in again for trial in stopped.trials)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_time_budget_ends_it(workers):
    result = Search({"n": range(10_000)}, lambda _: time.sleep(0.01) or 1, time_budget=0.2, workers=workers).run()
    assert result.stop_reason == "out_of_time"


def test_a_compilers_space_gives_blobs(folder):
    def objective(blob):
        (folder / "candidate.bin").write_text(blob)
        return -warptune.load("candidate.bin").params["BLOCK"]

    best = Search(CompilerSpace({"BLOCK": [64, 128]}, release="13.0"), objective, evaluations=20).run().best
    assert best.score == -128 and bytes.fromhex(best.hex).startswith(b"WARPTUNE")


@pytest.mark.parametrize(
    ("space", "settings", "cause"),
    [
        ({}, {}, "no parameters"),
        ({"n": []}, {}, "n"),
        ({"n": [None]}, {}, "a number, a string"),
        ({"n": [object()]}, {}, "is not a number"),
        ({"n": [math.nan]}, {}, "Out of range"),
        ({"n": [1]}, {"constraints": "m > 1"}, "m is not a parameter"),
        ({"n": [1]}, {"time_budget": -1}, "time_budget"),
        ({"n": [1]}, {"strategy": "best"}, "genetic"),
        ({"n": [1]}, {"evaluations": 1e2}, "evaluations"),
        ({"n": [1]}, {"constraints": [True]}, "a constraint"),
        ({"n": [1]}, {"resume": True}, "journal"),
        (CompilerSpace(release="soon"), {}, "soon"),
    ],
)
def test_bad_input_names_its_cause(space, settings, cause):
    with pytest.raises(InputError, match=cause):
        Search(space, **settings)
