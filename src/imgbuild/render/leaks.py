"""Refusing a context that would put a secret in an image, or in a file that is committed."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from imgbuild.errors import CellFailed
from imgbuild.model import Cell, Copy, Secret
from imgbuild.render.user_files import UserFile
from imgbuild.render.vendor.steps.leaks import Scanner
from imgbuild.support import cancel, git, secrets
from imgbuild.support.credentials import has_credentials_in_address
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
_NPM_TOKEN = re.compile(rb"_authToken=[^\s$]")
# The files in which git keeps remotes' addresses and headers, in a clone at any depth.
GIT_SETTINGS = re.compile(
    r"\.git/((modules|worktrees)/.+/)?(config(\.worktree)?|FETCH_HEAD)$"
    r"|/(\.gitconfig|etc/gitconfig|\.config/git/config|\.git-credentials)$"
)
_MAX_KEY_BYTES = 32 << 10


def _looks_secret(path: Path) -> bool:
    """Judge a file by its name and, if it is small, by its content."""
    is_named = _SECRET_NAME.search(path.as_posix()) and not _TEMPLATE.search(path.name)
    if not is_named and path.stat().st_size > _MAX_KEY_BYTES:
        return False
    with path.open("rb") as file:
        text = file.read(1 << 20)
    if _PRIVATE_KEY.search(text) or (_SETTINGS_NAME.fullmatch(path.name) and has_credentials(text)):
        return True
    return bool(is_named and text.strip() and not _PUBLIC.search(text))


def has_credentials(settings: bytes) -> bool:
    """Say whether the settings of git or of a package manager have a password or a token."""
    header = re.search(rb"(?i)extraheader *= *\"?(authorization|private-token)", settings)
    in_address = has_credentials_in_address(settings.decode(errors="replace"))
    return bool(header or in_address or _NPM_TOKEN.search(settings))


def find_untracked_secrets(
    copies: Sequence[Copy], entries: Mapping[str, UserFile]
) -> dict[str, Path]:
    """Return the files of copied folders that look like secrets, and that neither git nor `copy`
    names.
    """
    named = {copy.source.resolve() for copy in copies}
    return {
        name: entry.path
        for name, entry in entries.items()
        if entry.is_file and entry.path not in named
        if _looks_secret(entry.path) and not git.is_tracked(entry.path)
    }


def refuse_secret_files(cell: Cell, paths: Iterable[Path]) -> CellFailed:
    """Return the refusal of files that look like secrets."""
    names = [os.path.relpath(path, cell.requirements.project.folder.resolve()) for path in paths]
    fix = "Name them in a .dockerignore beside the matrix. To ship one, commit it"
    if cell.config.dockerfile:
        fix = "Name them in the context's .dockerignore. To ship one, commit it"
    return CellFailed(
        "secret-copied",
        f"{cell.id} would copy what looks like secrets, which whoever pulls it could read",
        f"{fix}, or name it by itself under `copy`." if cell.has_lockfile else f"{fix}.",
        (some_of(names, 10),),
    )


def check_copied(cell: Cell, copied: Mapping[str, UserFile]) -> None:
    if paths := find_untracked_secrets(cell.config.copy, copied).values():
        raise refuse_secret_files(cell, paths)


def make_stand_in(place: str) -> bytes:
    """Return what a package's build gets in place of a file that looks like a secret.

    The stand-in shows whether the wheel ships that file.
    """
    return f"# imgbuild keeps {place!a} from this build\n".encode()


def check_values(
    cell: Cell, user_files: Mapping[str, UserFile], generated: Mapping[str, bytes]
) -> None:
    """Refuse a file that holds a known secret: one of `secrets`, credentials or a token."""
    from imgbuild.fetch import settings  # slow to import
    from imgbuild.fetch.indexes import Search

    # Reading the host's settings makes their credentials known.
    Search(cell.requirements.indexes).installer_env(), settings.network_env(), settings.mirror_env()
    for secret in map(Secret.parse, cell.config.secrets):
        secrets.add(secrets.read(secret, cell.requirements.project.folder), secret.origin)
    user, password = (settings.first(f"IMGBUILD_REGISTRY_{k}") for k in ("USERNAME", "PASSWORD"))
    if password:
        secrets.add_password(user, password, "IMGBUILD_REGISTRY_PASSWORD")
    if not (scanner := Scanner(secrets.known())).names:
        return
    for name, data in generated.items():
        if not name.startswith("vendor/") and (label := scanner.in_bytes(data)):
            fix = "Take it out of the row. A `run` line can read it from `secrets`."
            raise CellFailed("secret-copied", f"{label} would be written to {name}", fix)
    for entry in user_files.values():
        cancel.checkpoint()
        if label := scanner.in_file(str(entry.path)):
            place = os.path.relpath(entry.path, cell.requirements.project.folder.resolve())
            fix = "Write ${VARIABLE} there and export it, or name the file in a .dockerignore."
            raise CellFailed("secret-copied", f"{cell.id} would copy {label}, in {place}", fix)
