"""The tests run against the installed wheel. Those that are marked `gpu` need a real one, and the rest get the simulator."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures"


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the tests that need a GPU, and no others")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a real GPU, torch and Triton")


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if bool(item.get_closest_marker("gpu")) == config.getoption("--gpu")]


@pytest.fixture(scope="session", autouse=True)
def driver(request, tmp_path_factory):
    """A process loads one driver, so it is there before any test."""
    if request.config.getoption("--gpu"):
        return
    folder = tmp_path_factory.mktemp("driver")
    helpers = ROOT / "src" / "measure" / "in_place" / "server"
    build = [
        "gcc",
        "-w",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcuda.so.1,-Bsymbolic",
        f"-I{helpers}",
        "-o",
        "libcuda.so.1",
    ]
    build += ["-DMAJOR=9", "-DMINOR=0", "-DDRIVER=13000", f"-DSERIAL={os.getpid()}"]
    sources = [FIXTURES / "simulator.cpp", FIXTURES / "fake_driver.c"]
    subprocess.run([*build, *sources, "-lstdc++", "-lm"], cwd=folder, check=True)
    shutil.copy(folder / "libcuda.so.1", folder / "libcudart.so")
    os.environ.update(LD_LIBRARY_PATH=str(folder), NVCC_APPEND_FLAGS=f"-cudart shared -L{folder}")
    ctypes.CDLL(str(folder / "libcuda.so.1"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    work = tmp_path / "my work"
    work.mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setenv("WARPTUNE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    return work
