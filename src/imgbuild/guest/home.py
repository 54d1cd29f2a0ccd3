"""Gives a user with no account, or with no home that can be written, places for caches."""

import os


def provide() -> None:
    """Set only what is unset or of no use. A home that exists is kept, since it may hold models."""
    env, uid = os.environ, os.getuid()
    folders = (env.get("TMPDIR", "/tmp"), "/dev/shm")
    scratch = next((folder for folder in folders if os.access(folder, os.W_OK)), None)
    if not scratch:
        return
    if scratch != folders[0]:
        env["TMPDIR"] = scratch
    own, home = f"{scratch}/home-{uid}", env.get("HOME", "/")
    if home == "/" or not os.path.isdir(home):
        try:
            os.makedirs(own, mode=0o700, exist_ok=True)
        except OSError:
            return
        env["HOME"] = own
    elif not os.path.exists(home + "/.cache"):
        env.setdefault("XDG_CACHE_HOME", own + "/.cache")
    env.setdefault("NUMBA_CACHE_DIR", own + "/numba")
    env.setdefault("TRITON_CACHE_DIR", own + "/triton")
