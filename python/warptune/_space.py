"""Parameters and constraints, in the form of a space file."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ._errors import InputError

Params = dict[str, Any]
Constraint = str | Callable[[Params], object]
Constraints = Constraint | Iterable[Constraint] | None


@dataclass(frozen=True)
class CompilerSpace:
    """The options of a CUDA release, or else of the nvcc that is found, together with a program's macros."""

    macros: Mapping[str, Any] = field(default_factory=dict)
    release: str | None = None
    controls: Literal["none", "portable", "ptx", "default", "aggressive"] = "default"


def to_json(value: object) -> str:
    def plain(other: object) -> object:
        if isinstance(other, range) and other and other.step > 0:
            return {"range": [other[0], other[-1]], "step": other.step}
        if isinstance(other, np.generic | np.ndarray):
            return other.tolist()
        if isinstance(other, os.PathLike):
            return os.fspath(other)
        if isinstance(other, Mapping):
            return dict(other)
        if isinstance(other, set | frozenset):
            return sorted(other)
        if isinstance(other, range):
            return list(other)
        raise TypeError(f"{other!r} is not a number, a string or a boolean, or a list or a range of those")

    try:
        return json.dumps(value, default=plain, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(str(error)) from None


def split(constraints: Constraints) -> tuple[list[str], Callable[[str], bool] | None]:
    """Gives those that are text, and one function of a config as JSON for all the others."""
    is_several = isinstance(constraints, Iterable) and not isinstance(constraints, str)
    every: list[Any] = [*constraints] if is_several else [] if constraints is None else [constraints]  # type: ignore[misc]
    if wrong := [each for each in every if not isinstance(each, str) and not callable(each)]:
        raise InputError(f"a constraint has to be an expression as text, or a function, and one is {wrong[0]!r}")
    functions = [each for each in every if not isinstance(each, str)]

    def allows(config: str) -> bool:
        params = json.loads(config)
        return all(function(params) for function in functions)

    return [each for each in every if isinstance(each, str)], allows if functions else None
