"""Releases' names as versions."""

import re

from packaging.version import InvalidVersion, Version

_SEMVER_PRE_RELEASE = re.compile(r"v?([0-9]+\.[0-9]+\.[0-9]+)-[\w.+-]+")


def version_of(name: str | None) -> Version | None:
    """The version that a release's name states, or None for a name that is no version.

    It needs a dot or a leading v, since a date or a commit's hash can read as a number.
    """
    if not name or not ("." in name or name.startswith("v")):
        return None
    try:
        return Version(name)
    except InvalidVersion:
        pre_release = _SEMVER_PRE_RELEASE.fullmatch(name)  # such as 2.0.0-SNAPSHOT
        return Version(f"{pre_release[1]}.dev0") if pre_release else None


def stable_version_of(name: str | None) -> Version | None:
    version = version_of(name)
    return version if version and not version.is_prerelease else None
