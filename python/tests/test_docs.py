"""Each example of docs/python.md runs as it is printed."""

import re
import subprocess
import sys

import pytest
from conftest import ROOT

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(text, id=str(place), marks=[] if "Search(" in text else pytest.mark.gpu)
        for place, text in enumerate(EXAMPLES)
    ],
)
def test_an_example_runs(example, folder):
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / "example.py").write_text(example)
    run = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True, check=False)
    assert run.returncode == 0 and run.stdout, run.stderr
    print(run.stdout, run.stderr)
