import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
from importlib.metadata import version
from pathlib import Path

import pytest
import warptune
from conftest import FIXTURES, ROOT

TUNE = Path(sysconfig.get_path("scripts"), "tune")
SEARCH = {"controls": "none", "specialize": "auto", "generations": 1, "pool_size": 3}


@pytest.fixture
def app(folder):
    shutil.copy(FIXTURES / "reshaped.cu", "app.cu")
    shutil.copy(FIXTURES / "portion.cuh", ".")
    subprocess.run([TUNE, "nvcc", "-arch=sm_90", "app.cu", "-o", "app"], check=True)


def test_the_wheel_has_the_real_program_and_the_crates_version():
    assert TUNE.read_bytes().startswith(b"\x7fELF") and not Path(warptune.__file__).is_relative_to(ROOT)
    assert subprocess.check_output([TUNE, "--version"], text=True).split()[1] == version("warptune")


def test_a_command_is_tuned_and_its_blob_applied(app, capsys):
    result = warptune.tune("./app", **SEARCH)
    assert result.verdict == "improved" and result.interval[0] > 1.5 and "Improved" in repr(result)
    assert "Search space" in capsys.readouterr().err and len(result.records) == result.json["trials"]
    blob = warptune.load(result.blob)
    assert blob.winners and "Winner for portion" in repr(blob)
    assert subprocess.check_output(blob.command(["./app"]), text=True) == "PASS\n"
    with pytest.raises(warptune.TuningError, match="asks for 50x"):
        warptune.tune("./app", benchmark_only=True, apply_controls=blob, min_speedup=50)


@pytest.mark.parametrize(
    "input", [{"build": "nvcc -arch=sm_90 app.cu -o app", "run": "./app"}, {"command": "app.cu", "remote": "exec:env"}]
)
def test_compiler_links_and_workers_are_the_wheels_program(app, monkeypatch, input):
    monkeypatch.setenv("PATH", os.defpath)
    assert warptune.tune(**input, **SEARCH).verdict == "improved"


def test_ctrl_c_ends_a_run_with_its_best_and_other_threads_go_on(app, monkeypatch):
    searching = threading.Event()

    class Watcher:
        def write(self, text):
            if "Generation 2" in text:
                searching.set()

        def flush(self):
            pass

    monkeypatch.setattr(sys, "stderr", Watcher())
    threading.Thread(target=lambda: searching.wait() and os.kill(os.getpid(), signal.SIGINT), daemon=True).start()
    assert warptune.tune("./app", generations=100_000, pool_size=2).verdict == "interrupted"


def test_errors_name_their_cause(folder):
    (folder / "blob.bin").write_text("nonsense")
    for call, cause in [
        (lambda: warptune.tune("missing.cu"), "missing.cu"),
        (lambda: warptune.tune("./app 'open"), "closing quotation"),
        (lambda: warptune.tune(), "nothing to tune"),
        (lambda: warptune.load("blob.bin"), "blob.bin"),
    ]:
        with pytest.raises(warptune.InputError, match=cause):
            call()
