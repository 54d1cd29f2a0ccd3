"""An index's login from the `keyring` command, asked as uv and pip ask it."""

import os
import shutil
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from imgbuild.support import cancel
from imgbuild.support.text import without_credentials


@cache  # a keyring may ask its owner, or fetch a token
def login_for(url: str) -> tuple[str, str] | None:
    """The user and password for an address or else its host. The address may name the user."""
    user, service = unquote(urlsplit(url).username or ""), without_credentials(url)
    for name in (service, urlsplit(service).netloc) if shutil.which("keyring") else ():
        command = ["keyring", "get", name, *([user] if user else ["--mode", "creds"])]
        done = cancel.run(command, dict(os.environ), Path.cwd())
        said = [*([user] if user else []), *done.stdout.splitlines()]
        if done.returncode == 0 and len(said) == 2:
            return said[0], said[1]
    return None
