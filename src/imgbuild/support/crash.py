"""Reporting a fault in imgbuild itself."""

import traceback
import uuid
from contextlib import suppress
from pathlib import Path

from imgbuild import __version__
from imgbuild.errors import ImgbuildError
from imgbuild.support import files, verbose
from imgbuild.support.text import clean


def internal_error(error: Exception) -> ImgbuildError:
    """Save the traceback, without known secrets, and return an error that says where it is."""
    text = clean("".join(traceback.format_exception(error)))
    verbose.relay("imgbuild", text)
    fix = "Please report it. --verbose prints the traceback."
    with suppress(OSError):
        path = files.cache_dir("crashes") / f"{uuid.uuid4().hex[:12]}.txt"
        files.write(path, f"imgbuild {__version__}\n{text}")
        fix = f"Please report it, with the traceback in {path}."
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if "imgbuild" in Path(frame.filename).parts][-1]
    place = f"{Path(last.filename).name}:{last.lineno}"
    return ImgbuildError(f"internal error at {place}: {error!r}", fix)
