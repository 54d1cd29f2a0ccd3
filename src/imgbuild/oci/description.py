"""What an image's config says of it. That is the same in an engine, a registry or a file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from imgbuild.model import Platform

_SETTINGS = (
    *("Env", "Entrypoint", "Cmd", "User", "WorkingDir", "ExposedPorts", "Volumes", "StopSignal"),
    *("Healthcheck", "Shell", "OnBuild"),
)


@dataclass(frozen=True, kw_only=True)
class Description:
    platform: Platform
    config: Mapping[str, Any]  # Env, Entrypoint, Labels and the rest
    layers: tuple[str, ...]  # the digest of each one's unpacked tar, lowest first

    @staticmethod
    def parse(document: Mapping[str, Any]) -> "Description":
        return Description(
            platform=Platform.of(document.get("architecture") or "unknown"),
            config=document.get("config") or {},
            layers=tuple((document.get("rootfs") or {}).get("diff_ids") or ()),
        )

    @property
    def env(self) -> dict[str, str]:
        items = (item.partition("=") for item in self.config.get("Env") or ())
        return {name: value for name, _, value in items}

    @property
    def settings(self) -> dict[str, Any]:
        """The keys of the config that a container or a child image gets, and that are set."""
        settings = {key: self.config.get(key) for key in _SETTINGS}
        settings["Labels"] = {k: v for k, v in self.labels.items() if k != "io.buildah.version"}
        return {key: value for key, value in settings.items() if value}

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.config.get("Labels") or {})


def entry_for(platform: Platform, entries: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Return an index's entry for a platform, or else its first entry that is a Linux image."""
    images = [e for e in entries if e.get("platform", {}).get("os", "linux") == "linux"]
    ours = (e for e in images if e.get("platform", {}).get("architecture") == platform.architecture)
    return next(ours, next(iter(images), None))
