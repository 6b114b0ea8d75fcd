"""What fewpoint raises and warns with. Every message is one line that a user can act on."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class FewpointError(Exception):
    """The base of every error that is caused by the input rather than by a bug."""


class InputError(FewpointError, ValueError):
    """Arrays, labels or options that cannot be used."""


class NotFittedError(InputError, AttributeError):
    """A model was used before `fit`. Like scikit-learn's, it is both a ValueError and an AttributeError."""


class FileError(FewpointError):
    """A file that cannot be read or written. The message starts with its name."""

    def __init__(self, path: object, cause: str) -> None:
        super().__init__(path, cause)

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.args[1]}"


class FewpointWarning(UserWarning):
    """The job went on, but not quite as asked."""


def warn(message: str) -> None:
    warnings.warn(message, FewpointWarning, stacklevel=3)


@contextmanager
def blaming(path: object) -> Iterator[None]:
    """Put a file's name on the input and system errors that are raised while working on it."""
    try:
        yield
    except InputError as error:
        raise FileError(path, str(error)) from error
    except OSError as error:
        raise FileError(path, (error.strerror or str(error)).lower()) from error
