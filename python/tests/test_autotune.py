"""Triton's own compiler, with a stand-in for its driver. The simulator times `portion` by its count of blocks."""

import contextlib
import copy
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import triton
import triton.language as tl
import warptune
from conftest import FIXTURES
from triton.backends.compiler import GPUTarget
from warptune import _winners

WIDTH, HEIGHT = 500, 300
CONFIGS = [triton.Config({"BLOCK": block}, num_warps=max(1, block // 128)) for block in (100, 32, 1024, 128)]


class Tensor(np.ndarray):
    def data_ptr(self):
        return self.ctypes.data


@pytest.fixture(autouse=True)
def launches():
    """The grid and the cubin of each."""
    made = []
    stand_in = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_device_interface=lambda: SimpleNamespace(
            device=contextlib.nullcontext, get_device_name=lambda _: "Test GPU"
        ),
        launcher_cls=lambda *_: lambda x, y, z, stream, cubin, *rest: made.append((x, cubin)),
        utils=SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": 48 << 10},
            unload_module=lambda module: None,
            load_binary=lambda name, cubin, *_: (object(), cubin, 32, 0, 1024),
        ),
    )
    triton.runtime.driver.set_active(stand_in)
    return made


def tuned(*configs, **settings):
    @warptune.autotune(*configs, key=["width"], **settings)
    @triton.heuristics({"EVEN": lambda args: args["width"] % args["BLOCK"] == 0})
    @triton.jit
    def portion(out, divisor, width, height, BLOCK: tl.constexpr, EVEN: tl.constexpr):
        places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        inside = True if EVEN else places < width * height
        tl.store(out + places, tl.load(out + places, mask=inside) + places // divisor, mask=inside)

    return portion


def launch(kernel, width=WIDTH, offset=0):
    out = np.zeros(width * HEIGHT + offset, np.int32)[offset:].view(Tensor)
    kernel[lambda meta: (triton.cdiv(width * HEIGHT, meta["BLOCK"]),)](out, 7, width, HEIGHT)
    assert not out.any()


def test_the_winner_runs_and_is_kept_by_its_key(launches):
    kernel = tuned(CONFIGS, generations=1)
    launch(kernel)
    assert kernel.best_config.kwargs == {"BLOCK": 1024} and kernel.result.verified
    assert "power of 2" in kernel.result.trials[0].invalid
    [file] = _winners.path_for().parent.iterdir()
    assert launches == [(147, _winners.read(file).cubin)]

    later = tuned(CONFIGS, generations=1)
    launch(later)
    assert later.result is None and launches[1] == launches[0]
    launch(later, offset=1)
    assert later.result is None and launches[2][1] != launches[0][1]
    launch(later, width=2 * WIDTH)
    assert later.result is not None

    exact = tuned(CONFIGS, generations=1, rtol=0)
    launch(exact)
    assert exact.result is not None

    file.write_text(file.read_text().replace('_config": 2', '_config": 3'))
    assert _winners.read(file) is None


def test_ranges_and_constraints():
    constraints = ["BLOCK & (BLOCK - 1) == 0", lambda config: config["BLOCK"] <= 128 * config["num_warps"]]
    kernel = tuned(params={"BLOCK": range(64, 2000, 64), "num_warps": [1, 2]}, constraints=constraints, controls="none")
    launch(kernel)
    assert (kernel.best_config.kwargs, kernel.best_config.num_warps) == ({"BLOCK": 256}, 2)
    assert len(kernel.result.trials) == 5


def test_ptx_is_made_no_newer_than_the_toolkit_takes(launches, monkeypatch):
    monkeypatch.setattr("warptune._autotune.toolkit_release", lambda options: "12.3")
    launch(tuned(CONFIGS, controls="none"))
    launch(tuned(CONFIGS, controls="none"))
    [winner] = map(_winners.read, _winners.path_for().parent.iterdir())
    assert winner.ptx_version == 83 and [cubin for _, cubin in launches] == [winner.cubin] * 2


def test_the_users_pruning_is_obeyed():
    kernel = tuned(
        CONFIGS,
        prune_configs_by={"early_config_prune": lambda all, named, **_: copy.deepcopy(all[1::2])},
        controls="none",
    )
    launch(kernel)
    assert kernel.best_config.kwargs == {"BLOCK": 128}


def test_bad_input_names_its_cause():
    with pytest.raises(warptune.InputError, match="height is tuned"):
        tuned(params={"height": [1, 2]})
    with pytest.raises(warptune.InputError, match="(?s)no config can be tuned.*power of 2"):
        launch(tuned(CONFIGS[:1]))
    with pytest.raises(warptune.InputError, match="'widht'"):
        warptune.autotune(CONFIGS, "widht")(tuned(CONFIGS).fn)
    with pytest.raises(warptune.InputError, match="triton.Config"):
        tuned([{"BLOCK": 64}])
    with pytest.raises(warptune.InputError, match="above triton.jit"):
        warptune.autotune(CONFIGS, [])(print)


def test_a_winner_of_version_1_opens():
    shutil.copy(FIXTURES / "triton-winner-1.json", "winner.json")
    assert _winners.read(Path("winner.json")) == _winners.Winner(
        {"warptune_config": 2, "num_warps": 8}, "c0de", b"\x7fELF"
    )
