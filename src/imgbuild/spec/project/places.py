"""Where a package is, when a requirement gives its path or its address."""

import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from imgbuild.errors import BadInput
from imgbuild.model import Source
from imgbuild.support import secrets

_ARCHIVE = re.compile(r"([\w.-]+?)-[0-9][\w.+!-]*\.(whl|zip|tar\.gz|tar\.bz2|tgz)", re.ASCII)


def locate(place: str, beside: Path, home: Path) -> Source:
    """Return the source that a path or URL names.

    A relative path starts at `beside`, or else at `home`, the matrix's folder.
    """
    url = urlsplit(place)
    named = _ARCHIVE.fullmatch(unquote(url.path).replace("\\", "/").rpartition("/")[2])
    name = named[1] if named else None
    if url.scheme.startswith("git+") or url.scheme in ("http", "https"):
        is_web = url.scheme.endswith(("http", "https"))
        if is_web:
            secrets.add_login(place)
        shown = secrets.public(place) if is_web else place
        if url.scheme.startswith("git+"):
            return Source(kind="git", place=shown, address=place)
        return Source(kind="url", place=shown, address=place, name=name)
    if len(url.scheme) > 1 and url.scheme != "file":
        raise BadInput(f"{url.scheme}: URLs are not supported", "Use git+https or a path.")
    relative = os.path.expanduser(unquote(url.path) if url.scheme == "file" else place)
    paths = [(each / relative.replace("\\", "/")).resolve() for each in (beside, home)]
    if not (path := next(filter(Path.exists, paths), None)):
        fix = "A relative path starts at the folder of the file that names it."
        raise BadInput(f"there is no file or folder '{place}'", fix)
    if path.is_dir():
        name = _name_in(path, place)
    elif not name:
        raise BadInput(
            f"'{place}' is not a wheel or an sdist", "Keep the name that its build gave."
        )
    shown = Path(os.path.relpath(path, home.resolve())).as_posix()
    return Source(kind="path", place=shown, address=str(path), name=name)


def _name_in(folder: Path, place: str) -> str | None:
    if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
        fix = "Add one of those files. To put plain files in the image, use `copy`."
        raise BadInput(f"'{place}' has no pyproject.toml or setup.py", fix)
    with suppress(OSError, ValueError, KeyError, TypeError):
        text = (folder / "pyproject.toml").read_text(encoding="utf-8-sig")
        return str(tomllib.loads(text)["project"]["name"])
    return None
