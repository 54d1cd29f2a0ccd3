"""Releases' names as versions."""

import re

from packaging.version import InvalidVersion, Version

# SemVer calls any suffix after X.Y.Z- a pre-release, though PEP 440 reads 3.0.0-0 as a later one.
_SEMVER_PRE_RELEASE = re.compile(r"v?([0-9]+\.[0-9]+\.[0-9]+)-[\w.+-]+")
_WITH_SUFFIX = re.compile(r"v?([0-9]+(?:\.[0-9]+)*)-[\w.+-]+")  # such as 3.0-SNAPSHOT


def version_of(name: str | None) -> Version | None:
    """Return the version that a release's name states, or None for a name that is no version.

    A version needs a dot or a leading v, since a date or a commit's hash can read as a number.
    """
    if not name or not re.match(r"v[0-9]|[0-9]+(![0-9]+)?\.", name):
        return None
    try:
        version = Version(name)
        pre_release = None if version.is_prerelease else _SEMVER_PRE_RELEASE.fullmatch(name)
    except InvalidVersion:
        version, pre_release = None, _WITH_SUFFIX.fullmatch(name)
    return Version(f"{pre_release[1]}.dev0") if pre_release else version


def stable_version_of(name: str | None) -> Version | None:
    version = version_of(name)
    return version if version and not version.is_prerelease else None
