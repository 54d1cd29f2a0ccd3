"""The keys of matrix.yaml. The JSON Schema for editors is generated from these models."""

import json
import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
)

from imgbuild.errors import BadInput
from imgbuild.model import DEFAULT_BASE, FEATURES, Compression
from imgbuild.spec import values as v
from imgbuild.spec.document import Document
from imgbuild.support.text import did_you_mean


def _parse_copies(value: Any) -> Any:
    """Read `a:/b` items, or a mapping of source to destination, as one mapping."""
    items = value if isinstance(value, list) else [value]
    pairs: dict[str, Any] = {}
    for item in items:
        if isinstance(item, str):
            source, _, destination = item.partition(":")
            pairs[source] = destination or "."
        elif isinstance(item, dict):
            pairs |= item
        else:
            return value
    return pairs


def _parse_command(value: Any) -> Any:
    return ["/bin/sh", "-c", value] if isinstance(value, str) and value else value


def _parse_entrypoint(value: Any) -> Any:
    """Read an entrypoint. Unlike Docker's shell form, a line gets the command as its arguments."""
    if isinstance(value, str) and value:
        return ["/bin/sh", "-c", f'exec {value.strip()} "$@"', "entrypoint"]
    return value


def _parse_ready(value: Any) -> Any:
    if not isinstance(value, str) or not re.match(r"\w+://", value):
        return _parse_command(value)
    address = urlsplit(value)
    is_local = address.hostname in ("localhost", "127.0.0.1", "0.0.0.0", "::1")
    if not (is_local and re.fullmatch("http://[!-~]+", value) and address.port != 0):
        fix = "Write one like http://localhost:8000/health, or a command."
        raise ValueError(BadInput(f"'{value}' is not an http URL in the container", fix))
    return [value]


def _start_test(value: Any) -> Any:
    """Read `true` and `false` as the default settings and as none."""
    if isinstance(value, dict):
        return value
    return {} if TypeAdapter(bool).validate_python(value) else None


def _parse_feature(name: str) -> str:
    if name not in FEATURES:
        raise ValueError(BadInput(f"'{name}' is no GPU feature", did_you_mean(name, FEATURES)))
    return name


_ANY_FORM = WithJsonSchema({"type": ["object", "array", "string"]})
Copies = Annotated[dict[v.Word, v.Word], BeforeValidator(_parse_copies), _ANY_FORM]
Command = Annotated[
    list[str], BeforeValidator(_parse_command), WithJsonSchema({"type": ["array", "string"]})
]
Entrypoint = Annotated[
    list[str], BeforeValidator(_parse_entrypoint), WithJsonSchema({"type": ["array", "string"]})
]


Ready = Annotated[
    list[str], BeforeValidator(_parse_ready), WithJsonSchema({"type": ["array", "string"]})
]
Features = dict[Annotated[str, AfterValidator(_parse_feature)], bool]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class StartTest(_Strict):
    """What the program needs in order to start."""

    args: list[v.Line] = Field(default=[], description="Arguments for the program.")
    env: dict[v.Variable, v.Line] = Field(default={}, description="Variables for the program.")


class Row(_Strict):
    """An image, or several where a list multiplies."""

    framework: v.FrameworkName | None = Field(
        None, description="The framework that the image is built around."
    )
    version: v.Releases = Field(
        [], description="The framework's release: an exact one, a prefix such as 2.7.*, or latest."
    )
    name: v.Name | None = Field(None, description="Replaces the framework's name in the cell's id.")
    cuda: v.Cudas = Field(
        ["auto"], description="Selects the framework's build for this CUDA version."
    )
    cudnn: v.Cudnns = Field(["auto"], description="Selects the installed cuDNN version, by prefix.")
    python: v.Pythons = Field(["auto"], description="The Python version.")
    archs: v.Archs = Field({}, description="The GPUs that the image must support.")
    platforms: v.Platforms = Field([], description="The platforms to build for.")
    repository: v.Repositories = Field(
        [], description="Replaces the matrix's repository for this row."
    )
    tags: v.Tags = Field([], description="Your own tags for the image.")
    nightly_tags: v.Tags = Field([], description="Tags that move only in a run with no release.")
    driver: v.Driver | None = Field(None, description="The oldest NVIDIA driver that must work.")
    allow_jit: bool = Field(False, description="Accept a GPU that is supported only through PTX.")
    base: v.ImageName = Field(DEFAULT_BASE, description="The base image.")
    packages: v.Words = Field(
        [], description="Python requirements, paths and URLs; or npm packages."
    )
    constraints: v.Words = Field([], description="Version limits for dependencies.")
    requirements: v.Words = Field([], description="Dependency files to install from.")
    extras: v.PackageNames = Field(
        [], description="Extras of a pyproject.toml or lockfile to install."
    )
    groups: v.PackageNames = Field([], description="Dependency groups to install.")
    from_source: v.PackageNames = Field(
        [], description="Packages to compile, though they have wheels."
    )
    conda: v.Words = Field([], description="Packages to install from conda-forge.")
    build_env: dict[v.Variable, v.Line] = Field(
        {}, description="Variables for building packages from source."
    )
    cuda_from: v.ImageName | None = Field(None, description="An image to copy CUDA libraries from.")
    dockerfile: v.Word | None = Field(None, description="The path of your Dockerfile.")
    context: v.Word | None = Field(None, description="The build context of a Dockerfile row.")
    target: v.Name | None = Field(None, description="The Dockerfile's stage to build.")
    build_args: dict[v.Variable, v.Text] = Field(
        {}, description="The Dockerfile's build arguments."
    )
    cache_from: v.Words = Field([], description="Build caches to read.")
    cache_to: v.Words = Field([], description="Build caches to write.")
    image: v.Word | None = Field(None, description="An image that your own pipeline has built.")
    secrets: v.Secrets = Field([], description="Variables or files of the host, for your steps.")
    run: v.Scripts = Field([], description="Shell lines to run after packages and files are added.")
    entrypoint: Entrypoint = Field([], description="The image's entrypoint.")
    expose: v.Ports = Field([], description="The ports that the image exposes.")
    volumes: v.Volumes = Field([], description="The folders that are volumes.")
    healthcheck: Command = Field([], description="The image's health check.")
    start_test: Annotated[
        StartTest | None, BeforeValidator(_start_test, json_schema_input_type=StartTest | bool)
    ] = Field(StartTest(), description="Arguments and variables for the start test, or false.")
    ready: Ready = Field([], description="A URL or a command that shows the program is ready.")
    features: Features = Field({}, description="GPU features that must work, or that need not.")
    require: v.PackageNames = Field([], description="More packages that must support `archs`.")
    optional: v.PackageNames = Field([], description="Packages that need not support `archs`.")
    without: v.PackageNames = Field([], description="Dependencies to leave out.")
    compiler: bool | None = Field(None, description="Whether the image has gcc and g++.")
    apt: v.AptPackages = Field([], description="Debian packages to install.")
    copies: Copies = Field(
        {}, alias="copy", description="Files and folders to copy into the image."
    )
    env: dict[v.Variable, v.Line] = Field({}, description="Environment variables, as plain text.")
    labels: dict[v.LabelName, v.Text] = Field({}, description="The image's labels.")
    user: v.User | None = Field(None, description="The user that containers run as.")
    workdir: v.ImagePath | None = Field(None, description="The working directory.")
    command: Command = Field([], description="The default command: a list, or a shell line.")
    tests: v.Tests = Field([], description="Commands that must pass in the image, with no GPU.")
    gpu_tests: v.Tests = Field([], description="Commands that must pass on each available GPU.")
    tested_on: v.Cards = Field([], description="The GPUs that the GPU gate waits for.")
    index: v.Index | None = Field(None, description="A package index to search first.")
    wheel: v.Word | None = Field(None, description="Your own build of the framework.")
    devel: bool = Field(False, description="Keep what is needed to compile extensions.")


class Exclusion(_Strict):
    """Drops each cell that matches all the keys given. Values may hold * and ?."""

    id: v.Words = Field([])
    framework: v.Words = Field([])
    name: v.Words = Field([])
    version: v.Words = Field([])
    cuda: v.Words = Field([])
    cudnn: v.Words = Field([])
    python: v.Words = Field([])


class MatrixFile(_Strict):
    """An imgbuild matrix."""

    format: Annotated[Literal["1"], WithJsonSchema({"enum": [1, "1"]})] = Field(
        "1", alias="schema", description="The version of this format."
    )
    repository: v.Repositories = Field(["imgbuild"], description="The repository for every tag.")
    compression: Compression = Field("gzip", description="How published layers are compressed.")
    defaults: Row = Field(Row.model_construct(), description="Keys that every row starts with.")
    images: list[Row] = Field(description="The rows.")
    exclude: list[Exclusion] = Field([], description="Cells to leave out.")


def render_json_schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | MatrixFile.model_json_schema(), indent=2) + "\n"


_NESTED: list[tuple[str, type[BaseModel]]] = [("exclude", Exclusion), ("start_test", StartTest)]
_EXPECTED = {
    "list_type": "a list",
    "dict_type": "a mapping of names to values",
    "model_type": "a mapping of keys to values",
    "string_type": "a single value, in quotes if it holds [ ] or ': '",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
}


def validate(document: Document) -> MatrixFile:
    try:
        return MatrixFile.model_validate(document.data)
    except ValidationError as errors:
        # A misspelt key explains a missing one, so it goes first.
        error = min(errors.errors(), key=lambda e: e["type"] != "extra_forbidden")
        location = error["loc"]
        names = (s for s in reversed(location) if isinstance(s, str) and s not in ("[key]", ""))
        key = next(names, "the file")
        cause = error.get("ctx", {}).get("error")
        if cause and cause.args and isinstance(cause.args[0], BadInput):
            problem, fix = f"{key}: {cause.args[0].message}", cause.args[0].fix
        elif error["type"] == "extra_forbidden":
            model = (
                MatrixFile
                if len(location) == 1
                else next((m for k, m in _NESTED if k in location), Row)
            )
            keys = [field.alias or name for name, field in model.model_fields.items()]
            problem, fix = f"unknown key '{key}'", did_you_mean(key, keys)
        elif error["type"] == "missing":
            problem, fix = f"'{key}' is missing", "`imgbuild init` writes an example."
        elif key == "schema":
            problem, fix = f"schema {error['input']} is not supported", "Upgrade imgbuild."
        elif error["type"] == "literal_error":
            problem, fix = (
                f"{key}: '{error['input']}' is unknown",
                f"Write {error['ctx']['expected']}.",
            )
        elif error["input"] == "":
            problem, fix = f"{key} is empty", "Give a value, or remove the key."
        else:
            problem = f"{key} has the wrong form"
            fix = f"Write {_EXPECTED.get(error['type'], error['msg'])}."
        raise document.error(location, problem, fix) from None
