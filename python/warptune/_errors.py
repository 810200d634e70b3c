"""The exceptions, which the native part raises too."""


class TuningError(Exception):
    """Something failed. The message names the cause."""


class InputError(TuningError, ValueError):
    """What was given cannot be tuned as it is, as where `tune` exits with status 2."""
