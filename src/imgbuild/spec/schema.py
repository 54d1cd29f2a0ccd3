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


def _copies(value: Any) -> Any:
    """`a:/b` items, or a mapping of source to destination, as one mapping."""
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


def _command(value: Any) -> Any:
    return ["/bin/sh", "-c", value] if isinstance(value, str) and value else value


def _entrypoint(value: Any) -> Any:
    """Unlike Docker's shell form, a line gets the command as its arguments."""
    if isinstance(value, str) and value:
        return ["/bin/sh", "-c", f'exec {value.strip()} "$@"', "entrypoint"]
    return value


def _ready(value: Any) -> Any:
    if not isinstance(value, str) or not re.match(r"\w+://", value):
        return _command(value)
    address = urlsplit(value)
    is_local = address.hostname in ("localhost", "127.0.0.1", "0.0.0.0", "::1")
    if not (is_local and re.fullmatch("http://[!-~]+", value) and address.port != 0):
        fix = "Write one like http://localhost:8000/health, or a command."
        raise ValueError(BadInput(f"'{value}' is not an http address in the container", fix))
    return [value]


def _start_test(value: Any) -> Any:
    """Read `true` and `false` as the default settings and as none."""
    if isinstance(value, dict):
        return value
    return {} if TypeAdapter(bool).validate_python(value) else None


def _feature(name: str) -> str:
    if name not in FEATURES:
        raise ValueError(BadInput(f"'{name}' is no GPU feature", did_you_mean(name, FEATURES)))
    return name


_ANY_FORM = WithJsonSchema({"type": ["object", "array", "string"]})
Copies = Annotated[dict[v.Word, v.Word], BeforeValidator(_copies), _ANY_FORM]
Command = Annotated[
    list[str], BeforeValidator(_command), WithJsonSchema({"type": ["array", "string"]})
]
Entrypoint = Annotated[
    list[str], BeforeValidator(_entrypoint), WithJsonSchema({"type": ["array", "string"]})
]


Ready = Annotated[list[str], BeforeValidator(_ready), WithJsonSchema({"type": ["array", "string"]})]
Features = dict[Annotated[str, AfterValidator(_feature)], bool]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class StartTest(_Strict):
    """What the program needs in order to start."""

    args: list[v.Line] = Field(default=[], description="Arguments for the program.")
    env: dict[v.Variable, v.Line] = Field(default={}, description="Variables for the program.")


class Row(_Strict):
    """An image, or several where a list multiplies."""

    framework: v.FrameworkName | None = Field(None, description="What the image is for.")
    version: v.Releases = Field(
        [], description="Releases of the framework: 2.7.1, 2.7.* or latest."
    )
    name: v.Name | None = Field(None, description="Replaces the framework's name in the id.")
    cuda: v.Cudas = Field(["auto"], description="Selects the build made for this CUDA.")
    cudnn: v.Cudnns = Field(["auto"], description="Selects the installed cuDNN, by prefix.")
    python: v.Pythons = Field(["auto"], description="The Python version.")
    archs: v.Archs = Field({}, description="GPUs that must be served, such as T4; or cpu, or none.")
    platforms: v.Platforms = Field([], description="linux/amd64, linux/arm64, or both.")
    repository: v.Repositories = Field([], description="In place of the matrix's.")
    tags: v.Tags = Field([], description="Your own tags, such as latest or '{release}-cpu'.")
    nightly_tags: v.Tags = Field([], description="Tags that only a run with no release moves.")
    driver: v.Driver | None = Field(None, description="The oldest driver in the fleet.")
    allow_jit: bool = Field(False, description="Accept a GPU that is reached only through PTX.")
    base: v.ImageName = Field(DEFAULT_BASE, description="A glibc image to build on.")
    packages: v.Words = Field(
        [], description="Requirements, paths and git addresses; or npm packages."
    )
    constraints: v.Words = Field([], description="Versions for whatever else is installed.")
    requirements: v.Words = Field([], description="Dependency files, told apart by their names.")
    extras: v.PackageNames = Field([], description="Extras of a pyproject.toml or a lock.")
    groups: v.PackageNames = Field([], description="Dependency groups of one of those.")
    from_source: v.PackageNames = Field([], description="Packages to compile for the targets.")
    conda: v.Words = Field([], description="Packages from conda-forge.")
    build_env: dict[v.Variable, v.Line] = Field({}, description="Variables while compiling.")
    cuda_from: v.ImageName | None = Field(None, description="An image to take CUDA out of.")
    dockerfile: v.Word | None = Field(None, description="Yours. With no framework, as it is.")
    context: v.Word | None = Field(None, description="Its context, in a row with no framework.")
    target: v.Name | None = Field(None, description="The stage of it to build.")
    build_args: dict[v.Variable, v.Text] = Field({}, description="Its build arguments.")
    cache_from: v.Words = Field([], description="Build caches to read: a repository, or as buildx.")
    cache_to: v.Words = Field([], description="Build caches to write, in the same forms.")
    image: v.Word | None = Field(None, description="An image that your own pipeline has built.")
    secrets: v.Secrets = Field([], description="Variables or files of the host, for your steps.")
    run: v.Scripts = Field([], description="Shell lines, after packages and files.")
    entrypoint: Entrypoint = Field([], description="What runs behind the launcher.")
    expose: v.Ports = Field([], description="Ports, such as 8000 or 53/udp.")
    volumes: v.Volumes = Field([], description="Folders that are volumes.")
    healthcheck: Command = Field([], description="A command that passes while it is healthy.")
    start_test: Annotated[
        StartTest | None, BeforeValidator(_start_test, json_schema_input_type=StartTest | bool)
    ] = Field(StartTest(), description="Arguments and variables for the start test, or false.")
    ready: Ready = Field([], description="An address or a command that shows the program is ready.")
    features: Features = Field({}, description="GPU features that must work, or that need not.")
    require: v.PackageNames = Field([], description="More packages that must serve the targets.")
    optional: v.PackageNames = Field([], description="Packages that need not serve the targets.")
    without: v.PackageNames = Field([], description="Dependencies to leave out.")
    compiler: bool | None = Field(None, description="Keep a C and C++ compiler in the image.")
    apt: v.AptPackages = Field([], description="Debian packages.")
    copies: Copies = Field({}, alias="copy", description="Files and folders: source: destination.")
    env: dict[v.Variable, v.Line] = Field({}, description="Environment variables, as plain text.")
    labels: dict[v.LabelName, v.Text] = Field({}, description="Image labels.")
    user: v.User | None = Field(None, description="Who containers run as; made if missing.")
    workdir: v.ImagePath | None = Field(None, description="The working folder.")
    command: Command = Field([], description="The default command: a list, or a shell line.")
    tests: v.Tests = Field([], description="Commands that must pass in the image, with no GPU.")
    gpu_tests: v.Tests = Field([], description="Commands that must pass on each GPU at hand.")
    tested_on: v.Cards = Field([], description="GPUs that --require-gpu waits for, each of them.")
    index: v.Index | None = Field(None, description="A package index to look in first.")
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

    format: Annotated[Literal["1"], WithJsonSchema({"enum": [1, "1"]})] = Field("1", alias="schema")
    repository: v.Repositories = Field(["imgbuild"], description="Where every tag goes.")
    compression: Compression = Field("gzip", description="How published layers are packed.")
    defaults: Row = Field(Row.model_construct(), description="Keys that every image starts with.")
    images: list[Row]
    exclude: list[Exclusion] = Field([])


def json_schema() -> str:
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
