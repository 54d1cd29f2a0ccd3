"""The manifest: an image's static facts and verdicts, sealed in as a file and as a label."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from imgbuild.model import Finding, Stack, Support

LABEL = "imgbuild.manifest"
PATH = "/opt/imgbuild/manifest.json"


class Base(BaseModel):
    name: str
    id: str
    digest: str | None  # None for a base that came from no registry


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: Literal[1] = Field(1, alias="schema")
    imgbuild: str
    id: str
    framework: str
    version: str
    inputs: str
    base: Base
    targets: tuple[str, ...]
    allow_jit: bool
    stacks: tuple[Stack, ...]
    archs: dict[str, Support]
    findings: tuple[Finding, ...]
    launcher: dict[str, Any]

    def text(self) -> str:
        return self.model_dump_json(by_alias=True)


def from_labels(labels: dict[str, str] | None) -> Manifest | None:
    try:
        return Manifest.model_validate_json((labels or {}).get(LABEL, ""))
    except ValidationError:
        return None
