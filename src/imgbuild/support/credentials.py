"""Telling credentials that nobody has declared, by how they look."""

import re
from urllib.parse import unquote

_ADDRESS = re.compile(r"\b(?:https?|ftp)://([^/\s\"'@]+)@([^/\s\"']+)([^\s\"']*)")
_ANY_PASSWORD = re.compile(r"://[^/\s:@]*:[^/\s@]+@")
_PLACEHOLDER = re.compile(r"[${<%]")
_SHORTEST_TOKEN = 12
# These put the name of an account or an organisation in the addresses that they offer for cloning.
_HOSTS_WITH_USERS = ("bitbucket.org", "dev.azure.com", ".visualstudio.com")
_ALWAYS_SECRET = {"PASSWORD", "PASSWD", "PASS", "PASSPHRASE", "PWD", "SECRET", "SECRETS"}
_OFTEN_SECRET = {"TOKEN", "KEY", "APIKEY", "PAT", "AUTH", "CREDENTIAL", "CREDENTIALS", "DSN"}
_A_SETTING = re.compile(r"(?i)[0-9.]{0,7}|true|false|yes|no|on|off|none")
_TOKEN = re.compile(
    r"\b(gh[pousr]_|github_pat_|glpat-|hf_(?=[A-Za-z0-9]{10})|sk-|xox[abp]-|pypi-Ag|AKIA|AIza|eyJ)"
    r"[\w-]{8}|PRIVATE KEY|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)


def has_credentials_in_address(text: str) -> bool:
    """Say whether a text has a web address with a password, or with a token in place of a user."""
    for userinfo, host, path in _ADDRESS.findall(text):
        user, _, password = userinfo.partition(":")
        if password and password != "x-oauth-basic":
            if not _PLACEHOLDER.match(password):
                return True
        elif not _PLACEHOLDER.match(user) and len(user) >= _SHORTEST_TOKEN:
            is_account = "@" in unquote(user) or user.lower() in path.lower().split("/")
            if looks_random(user) or not (is_account or host.endswith(_HOSTS_WITH_USERS)):
                return True
    return False


def looks_random(value: str) -> bool:
    """Say whether a text has a well-known kind of token, or a long run of random letters."""
    for run in re.findall(r"[A-Za-z0-9]{16,}", value):
        kinds = re.findall(r"[0-9]+|[A-Z]?[a-z]+|[A-Z]+", run)
        consonants = max(map(len, re.split("[aeiouy0-9]", run.lower())))
        if len(kinds) > len(run) / 3.5 or consonants >= 6 or len(run) >= 32:
            return True
    return bool(_TOKEN.search(value))


def looks_secret(name: str, value: str) -> bool:
    """Say whether a variable is probably a secret. TOKENIZER and AUTHOR are other words."""
    words = set(re.findall(r"[A-Z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper()))
    is_path = words & {"FILE", "PATH", "DIR"} and value.startswith("/")
    by_name = words & _ALWAYS_SECRET or (words & _OFTEN_SECRET and not _A_SETTING.fullmatch(value))
    if value and by_name and not is_path and name != "PWD":
        return True
    return bool(_ANY_PASSWORD.search(value)) or has_credentials_in_address(value)
