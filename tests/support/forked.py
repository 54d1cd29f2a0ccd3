"""Running imgbuild in a fork of a process that has imported it, which saves a second a command."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_COMMANDS = [f"workflow.{name}.command" for name in ("build", "publish", "init")]
_FORKS.set_forkserver_preload([f"imgbuild.{n}" for n in ("cli.main", "lock.resolver", *_COMMANDS)])


def run(arguments, cwd, env, stdin, timeout):
    """Returns the exit status, standard output and standard error."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        streams[0].write_text(stdin or "")
        process = _FORKS.Process(target=_main, args=(arguments, cwd or Path.cwd(), env, streams))
        process.start()
        try:
            process.join(timeout)
            assert process.exitcode is not None, f"imgbuild {arguments} took over {timeout} s"
        finally:
            process.kill()
        return process.exitcode, streams[1].read_text(), streams[2].read_text()


def _main(arguments, cwd, env, streams):
    from imgbuild.__main__ import main
    from imgbuild.engine import containers

    containers.RUN_ID = os.urandom(16).hex()  # the one value that is made at import
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, (name, path) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
        setattr(sys, name, os.fdopen(number, "w" if number else "r", closefd=False))
    sys.argv = ["imgbuild", *arguments]
    main()
