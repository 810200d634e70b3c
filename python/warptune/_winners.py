"""The winners of `autotune` on disk. docs/formats.md defines their files."""

import base64
import hashlib
import json
import os
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _native
from ._space import Params

_FORMAT = {"format": "warptune-triton", "version": 1}


@dataclass(frozen=True)
class Winner:
    """`params` has the place of its config among the `configs`, and `code` is the hash of the PTX that it stands for.
    Triton makes that PTX in `ptx_version`, or with none in its own."""

    params: Params
    code: str
    cubin: bytes
    ptx_version: int | None = None


def path_for(*key: object) -> Path:
    return _native.cache_folder() / "triton" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"


def read(path: Path) -> Winner | None:
    """One that is missing or damaged is searched for again."""
    try:
        file = json.loads(path.read_bytes())
        if all(file[name] == value for name, value in _FORMAT.items()) and file.pop("sha256") == _sum(file):
            return Winner(file["params"], file["code"], base64.b64decode(file["cubin"]), file["ptx_version"])
    except (OSError, ValueError, KeyError, TypeError):
        pass
    return None


def write(path: Path, winner: Winner) -> None:
    file = _FORMAT | {"params": winner.params, "code": winner.code, "cubin": base64.b64encode(winner.cubin).decode()}
    file["ptx_version"] = winner.ptx_version
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            json.dump(file | {"sha256": _sum(file)}, draft)
        os.replace(draft.name, path)
    except OSError as error:
        warnings.warn(f"the winner cannot be kept for the next process: {error}", stacklevel=2)


def _sum(file: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(file, sort_keys=True).encode()).hexdigest()
