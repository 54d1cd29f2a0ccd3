"""Bytecode, compiled on this machine. It depends on Python's release, and on no platform."""

import posixpath
import struct
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from imgbuild.errors import Unavailable
from imgbuild.render.archive import EPOCH
from imgbuild.render.layout import PREFIX
from imgbuild.support import cancel

_SCRIPT = Path(__file__).with_name("compile_all.py.txt")
_LENGTHS = struct.Struct("<II")


def is_source(path: str) -> bool:
    return path.startswith(f"{PREFIX}/lib/python3") and path.endswith(".py")


def compile_sources(
    python: Path, minor: str, sources: Iterable[tuple[str, bytes]]
) -> Iterator[tuple[str, bytes]]:
    """Compile sources in a new process and in the given order, since earlier compilations can alter
    the bytecode.
    """
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as made:
        for path, source in sources:
            given.write(_LENGTHS.pack(len(path.encode()), len(source)) + path.encode() + source)
        given.seek(0)
        command = [str(python), "-sSB", "-Wignore", str(_SCRIPT), str(EPOCH)]
        env = {"PYTHONHASHSEED": "0", "LC_ALL": "C.UTF-8"}
        process = subprocess.Popen(
            command, env=env, stdin=given, stdout=made, stderr=subprocess.PIPE
        )
        with process, cancel.stopped_by(process.kill):
            said = process.communicate()[1].decode(errors="replace")
        if process.returncode:
            message = f"Python {minor} could not compile bytecode here: {said[-300:].strip()}"
            raise Unavailable(message, "Check the free memory and the disk of TMPDIR; run again.")
        made.seek(0)
        while lengths := made.read(_LENGTHS.size):
            source_path, data = map(made.read, _LENGTHS.unpack(lengths))
            folder, name = posixpath.split(source_path.decode())
            yield f"{folder}/__pycache__/{name[:-3]}.cpython-{minor.replace('.', '')}.pyc", data
