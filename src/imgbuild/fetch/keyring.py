"""An index's credentials from the `keyring` command, asked as uv and pip ask it."""

import os
import shutil
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from imgbuild.support import cancel
from imgbuild.support.text import without_credentials


@cache  # a keyring may ask its owner, or fetch a token
def find_credentials(url: str) -> tuple[str, str] | None:
    """Return the user name and password for a URL, or else for its host.

    The URL may name the user.
    """
    user, service = unquote(urlsplit(url).username or ""), without_credentials(url)
    for name in (service, urlsplit(service).netloc) if shutil.which("keyring") else ():
        command = ["keyring", "get", name, *([user] if user else ["--mode", "creds"])]
        done = cancel.run(command, dict(os.environ), Path.cwd())
        said = [*([user] if user else []), *done.stdout.splitlines()]
        if done.returncode == 0 and len(said) == 2:
            return said[0], said[1]
    return None
