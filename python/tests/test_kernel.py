import pickle

import numpy as np
import pandas
import pytest
from conftest import FIXTURES
from warptune import InputError, tune_kernel

# The values of VARIANT in planted.cuh.
RIGHT, FAST, WRONG, NO_WRITE, ILLEGAL, LAST_BIT = 0, 1, 2, 3, 7, 9
COUNT = 2000


def tune_scale(variants, arguments=None, **settings):
    values = np.linspace(1, 2, COUNT, dtype=np.float32)
    arguments = arguments or {"values": values, "out": np.zeros_like(values), "count": COUNT, "cycles": 100_000}
    settings = {"block": 128, "problem_size": COUNT, "controls": "none", "progress": False} | settings
    source = (FIXTURES / "planted.cuh").read_text().replace("NAN", "__int_as_float(0x7fc00000)")
    symbols = {"factor": 3.0}
    return tune_kernel(source, "scale", arguments, {"VARIANT": variants}, symbols=symbols, **settings), arguments


def test_the_outputs_are_found_and_no_fault_reaches_this_process(folder):
    result, arguments = tune_scale([RIGHT, WRONG, NO_WRITE, ILLEGAL, FAST])
    assert (result.verdict, result.verified, result.params) == ("improved", True, {"VARIANT": FAST})
    assert not arguments["out"].any() and not list(folder.iterdir()) and result.blob is None
    table = pandas.DataFrame(result.records).set_index("VARIANT")
    assert set(table[table["invalid"].notna()].index) == {WRONG, NO_WRITE, ILLEGAL}
    assert table["time"].idxmin() == FAST and result.grid == (16, 1, 1)

    result.launch(*arguments.values())
    assert (arguments["out"] == 3 * arguments["values"]).all()
    assert pickle.loads(pickle.dumps(result)).params == result.params
    with pytest.raises(InputError, match="values is an array of 5 float32"):
        result.launch(np.zeros(5, np.float32), *list(arguments.values())[1:])


def test_an_output_that_holds_the_answer_already_is_still_checked():
    values = np.linspace(1, 2, COUNT, dtype=np.float32)
    result, _ = tune_scale([RIGHT, NO_WRITE], [values, 3 * values, COUNT, 100_000])
    assert (result.verdict, result.verified) == ("no_gain", True)


def test_rounding_is_allowed_unless_a_tolerance_is_given():
    assert tune_scale([RIGHT, LAST_BIT])[0].params == {"VARIANT": LAST_BIT}
    with pytest.warns(UserWarning, match="differed"):
        assert tune_scale([RIGHT, LAST_BIT], rtol=0)[0].params == {"VARIANT": RIGHT}


def test_a_reference_a_function_as_constraint_and_a_saved_blob():
    expected = 3 * np.linspace(1, 2, COUNT, dtype=np.float32)
    settings = {"constraints": lambda params: params["VARIANT"] != FAST, "output": "best.bin"}
    result, _ = tune_scale([RIGHT, FAST, LAST_BIT], reference=[None, expected, None, None], **settings)
    assert result.blob.params == {"VARIANT": LAST_BIT} and len(result.trials) == 2
    with pytest.raises(InputError, match="does not give the reference"):
        tune_scale([RIGHT, FAST], reference={"out": 2 * expected})


def test_a_run_is_resumed(capsys):
    for _ in range(2):
        result, _ = tune_scale([RIGHT, FAST], run_dir="run", resume=True, progress=True)
    assert result.params == {"VARIANT": FAST} and "Going on from 2 trials" in capsys.readouterr().err


def test_a_job_goes_to_a_worker():
    assert tune_scale([RIGHT, FAST], remote="exec:env")[0].params == {"VARIANT": FAST}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"arguments": [np.zeros((4, 4), np.float32)[:, :2]]}, "not contiguous"),
        ({"arguments": [[1, 2]]}, "is a list"),
        ({"arguments": [np.zeros(4, np.float32)]}, "takes 4 arguments"),
        ({"reference": {"out": np.zeros(COUNT)}}, "reference has to be the same"),
        ({"grid": lambda params: 1}, "expressions"),
        ({"time_bugdet": 3}, "time-budget"),
        ({"constraints": lambda params: True, "remote": "exec:env"}, "cannot be sent"),
    ],
)
def test_bad_input_names_its_cause(settings, cause):
    with pytest.raises(InputError, match=cause):
        tune_scale([RIGHT, FAST], **settings)
