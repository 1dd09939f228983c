"""The faults that a user can mend. Commands print them as one message and exit 2."""


class InputError(ValueError):
    """A file, setting or argument is wrong. The message gives the place, cause and remedy."""


class DivergedError(InputError):
    """Training left the range of sane numbers. The last good checkpoint is untouched."""


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` unless `condition` is true."""
    if not condition:
        raise InputError(message)
