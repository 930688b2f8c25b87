"""The exceptions that report invalid input to the user, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Invalid input. The message names the file, topic or option, the cause and the fix."""


class CameraError(InputError):
    """An invalid image from one camera. A caller may continue with the other cameras."""

    def __init__(self, camera: str, cause: str) -> None:
        super().__init__(camera, cause)
        self.camera, self.cause = camera, cause

    def __str__(self) -> str:
        return f"camera {self.camera}: {self.cause}"


@contextmanager
def error_context(source: object) -> Iterator[None]:
    """Prefix the message of an `InputError` from the block with `source`, such as a file's path."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
