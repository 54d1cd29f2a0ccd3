"""Refusing a context that would put a secret in an image, or in a file that is committed."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from imgbuild.errors import CellFailed
from imgbuild.model import Cell, Copy
from imgbuild.render.user_files import UserFile
from imgbuild.render.vendor.steps.leaks import Scanner
from imgbuild.support import cancel, secrets
from imgbuild.support.text import some_of

_SECRET_NAME = re.compile(
    r"(^|/)(\.env(\.[\w.-]+)?|\.envrc|[^/]+\.(env|pem|key|p12|pfx)|id_(rsa|dsa|ecdsa|ed25519)"
    r"|\.(netrc|pypirc|git-credentials|pgpass)|\.aws/credentials|\.docker/config\.json"
    r"|\.kube/config|huggingface/token)$"
)
_TEMPLATE = re.compile(r"(^|[._-])(example|sample|template|dist)\b")
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----[\s\S]{0,200}?[\w+/]{40}")
_PUBLIC = re.compile(rb"BEGIN (CERTIFICATE|PUBLIC KEY|PGP PUBLIC)")
_SETTINGS_NAME = re.compile(r"requirements.*\.(txt|in)|pip\.(conf|ini)|.*\.toml|\.npmrc|\.condarc")
_LOGIN = re.compile(rb"://[^/\s:@]*:[^/\s@${<]{6,}@|_authToken=[^\s$]")
_MAX_KEY_BYTES = 32 << 10


def _looks_secret(path: Path) -> bool:
    """Judge a file by its name and, if it is small, by its content."""
    is_named = _SECRET_NAME.search(path.as_posix()) and not _TEMPLATE.search(path.name)
    if not is_named and path.stat().st_size > _MAX_KEY_BYTES:
        return False
    with path.open("rb") as file:
        text = file.read(1 << 20)
    if _PRIVATE_KEY.search(text) or (_SETTINGS_NAME.fullmatch(path.name) and _LOGIN.search(text)):
        return True
    return bool(is_named and text.strip() and not _PUBLIC.search(text))


def holds_login(git_config: Path) -> bool:
    """Whether git's settings hold a token, as a CI service's checkout leaves them."""
    text = git_config.read_bytes() if git_config.is_file() else b""
    return bool(_LOGIN.search(text) or re.search(rb"(?i)extraheader *= *authorization", text))


def _is_tracked(path: Path) -> bool:
    # CI often checks out as another user, and a repository's own settings must run nothing.
    git = ["git", "-c", "safe.directory=*", "-c", "core.fsmonitor=false", "--literal-pathspecs"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = [*git, "ls-files", "--error-unmatch", "--", path.name]
    return bool(shutil.which("git")) and cancel.run(command, env, path.parent).returncode == 0


def untracked_secrets(copies: Sequence[Copy], entries: Mapping[str, UserFile]) -> dict[str, Path]:
    """The files that came along in a folder, that look like secrets, and that nobody has chosen."""
    named = {copy.source.resolve() for copy in copies}
    return {
        name: entry.path
        for name, entry in entries.items()
        if entry.is_file and entry.path not in named
        if _looks_secret(entry.path) and not _is_tracked(entry.path)
    }


def would_ship(cell: Cell, paths: Iterable[Path]) -> CellFailed:
    """The refusal of files that look like secrets."""
    names = [os.path.relpath(path, cell.requirements.project.folder.resolve()) for path in paths]
    return CellFailed(
        "secret-copied",
        f"{cell.id} would copy what looks like secrets, which whoever pulls it could read",
        "Name them in a .dockerignore beside the matrix. To ship one, commit it, or name it by "
        "itself under `copy`.",
        (some_of(names, 10),),
    )


def check_copied(cell: Cell, copied: Mapping[str, UserFile]) -> None:
    if paths := untracked_secrets(cell.config.copy, copied).values():
        raise would_ship(cell, paths)


def stand_in_for(place: str) -> bytes:
    """What a package's build gets for a file that looks like a secret, to see if it ships that."""
    return f"# imgbuild keeps {place!a} from this build\n".encode()


def check_values(
    cell: Cell, user_files: Mapping[str, UserFile], generated: Mapping[str, bytes]
) -> None:
    """Refuse a file that holds a known secret: one of `secrets`, a login or a token."""
    from imgbuild.fetch import settings  # slow to import
    from imgbuild.fetch.indexes import Search

    # Reading the host's settings makes their logins known.
    Search(cell.requirements.indexes).installer_env(), settings.network_env(), settings.mirror_env()
    for name in cell.config.secrets:
        secrets.add(os.environ.get(name), name)
    user, password = (settings.first(f"IMGBUILD_REGISTRY_{k}") for k in ("USERNAME", "PASSWORD"))
    if password:
        secrets.add_password(user, password, "IMGBUILD_REGISTRY_PASSWORD")
    if not (scanner := Scanner(secrets.known())).names:
        return
    for name, data in generated.items():
        if not name.startswith("vendor/") and (secret := scanner.in_bytes(data)):
            fix = "Take it out of the row. A `run` line can read it from `secrets`."
            raise CellFailed("secret-copied", f"{secret} would be written to {name}", fix)
    for entry in user_files.values():
        cancel.checkpoint()
        if secret := scanner.in_file(str(entry.path)):
            place = os.path.relpath(entry.path, cell.requirements.project.folder.resolve())
            fix = "Write ${VARIABLE} there and export it, or name the file in a .dockerignore."
            raise CellFailed("secret-copied", f"{cell.id} would copy {secret}, in {place}", fix)
