"""Errors that end in a message and an exit status, never in a traceback."""

import errno

from imgbuild.model import Finding


class ImgbuildError(Exception):
    status = 1

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.message}. {self.fix}" if self.fix else self.message


class CellFailed(ImgbuildError):
    """One cell is incompatible or did not build; the others go on."""

    def __init__(self, cause: str, message: str, fix: str, evidence: tuple[str, ...] = ()) -> None:
        super().__init__(message, fix)
        self.finding = Finding(cause, "error", message, fix, evidence)


class BadInput(ImgbuildError):
    status = 2


class Unavailable(ImgbuildError):
    """An engine, index, registry, disk or lock is unavailable, so a retry may help."""

    status = 3


class Halt(Unavailable):
    """Unavailable in a way that makes starting another cell pointless."""


class Interrupted(ImgbuildError):
    status = 130

    def __init__(self) -> None:
        super().__init__("interrupted", "Run the command again to continue.")


def from_os_error(error: OSError) -> Unavailable:
    place = error.filename or "imgbuild's files"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Halt(f"the disk that holds {place} is full", "Free some space and run again.")
    return Unavailable(f"cannot use {place}: {error.strerror or error}", "Fix that and run again.")
