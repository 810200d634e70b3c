"""The exceptions, which the native part raises too."""

from types import UnionType


class TuningError(Exception):
    """Something failed. The message names the cause."""


class InputError(TuningError, ValueError):
    """What was given cannot be tuned as it is, as where `tune` exits with status 2."""


def expect(name: str, value: object, kind: type | UnionType, in_words: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{name} has to be {in_words}, and is {value!r:.100}")
