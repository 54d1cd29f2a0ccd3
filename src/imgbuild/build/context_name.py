"""The name under which BuildKit gets a project's folder.

BuildKit keeps one copy of a context for each name, and takes a file with the same size and time for
the same file. So the name is kept only as long as that holds for every file that was sent under it.
"""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from imgbuild.render.user_files import UserFile
from imgbuild.support import cache, files


@contextmanager
def link_to_context(folder: Path, used: Mapping[str, UserFile]) -> Iterator[Path]:
    """Give a link to the folder, with a name for which BuildKit has no outdated copy of a file."""
    with cache.until_exit().scratch() as home:
        link = home / _choose_name(folder, used)
        link.symlink_to(folder)
        yield link


def _choose_name(folder: Path, used: Mapping[str, UserFile]) -> str:
    now = {}
    for place, file in used.items():
        if file.is_file:
            digest, status = file.digest, file.path.lstat()
            now[f"{place!a} {status.st_size} {status.st_mtime_ns}"] = digest[:16]
    key = hashlib.sha256(b"context " + os.fsencode(folder)).hexdigest()
    path = cache.until_exit().entry("records", key)
    with FileLock(files.cache_dir("locks") / "contexts"):
        name, sent = files.cached(path, json.loads) or ("", dict[str, str]())
        is_outdated = any(sent.get(file, digest) != digest for file, digest in now.items())
        if not name or is_outdated or len(sent) > 2 * len(now) + 100_000:
            name, sent = f"imgbuild-{uuid.uuid4().hex}", {}
        files.write(path, json.dumps([name, sent | now]))
    return str(name)
