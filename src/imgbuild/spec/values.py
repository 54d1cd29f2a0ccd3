"""The kinds of value in a matrix: how each is normalised, and what is refused."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, BeforeValidator, PlainValidator, TypeAdapter, WithJsonSchema

from imgbuild import frameworks
from imgbuild.errors import BadInput
from imgbuild.model import PLATFORMS, Platform, placeholders
from imgbuild.reference.cards import parse_arch
from imgbuild.support.text import did_you_mean, listing

CPU, NONE = "cpu", "none"  # among `archs`
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REPOSITORY = (
    rf"(?=.{{1,255}}(?:$|[:@]))(?:[A-Za-z0-9.-]+(?::[0-9]+)?/(?<=[^A-Z]/))?{_PART}(?:/{_PART})*"
)
_SCALAR = {"type": ["string", "number", "boolean"]}
_SCALARS = WithJsonSchema({"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]})


def _check(function: Callable[[str], Any]) -> AfterValidator:
    def validate(value: str) -> Any:
        try:
            return function(value)
        except BadInput as error:
            raise ValueError(error) from error

    return AfterValidator(validate)


def _make_validator(pattern: str, what: str, fix: str) -> AfterValidator:
    def validate(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise BadInput(f"{value!r} is not {what}", fix)
        return value

    return _check(validate)


def _require_one_line(value: str) -> str:
    if re.search("[\x00-\x1f\x7f-\x9f\u2028\u2029]", value):
        raise BadInput(f"{value!r} holds a line break or a control character", "Remove it.")
    return value


def _require_filled(value: str) -> str:
    if not value.strip():
        raise BadInput("the value is empty", "Give one, or remove the key.")
    return value.strip()


def parse_framework_name(value: str) -> str:
    name = frameworks.ALIASES.get(value.lower(), value.lower())
    if name not in frameworks.ALL:
        raise BadInput(f"'{value}' is not a known framework", did_you_mean(value, frameworks.ALL))
    return name


def parse_exact_version(value: str) -> str:
    try:
        version = Version(value)
    except InvalidVersion:
        fix = "Write one like 2.15.1, 2.15.* or latest, or several in a list: [2.15.1, 2.16.2]."
        raise BadInput(f"'{value}' is not an exact version", fix) from None
    if version.local or version.epoch:
        fix = f"Write {version.base_version}, and choose the build with `cuda`, `index` or `wheel`."
        raise BadInput(f"'{value}' cannot be part of an image's tag", fix)
    return str(version)


def parse_version_choice(value: str) -> str:
    if value.lower() == "latest":
        return "latest"
    prefix = re.fullmatch(r"([0-9]+(?:\.[0-9]+)*)\.[*xX]", value)
    return f"{prefix[1]}.*" if prefix else parse_exact_version(value)


def parse_gpu_or_cpu(value: str) -> str:
    """Validate a GPU's name, or `cpu`.

    A card's name is kept as it was typed, since it can also imply an Arm host.
    """
    if value.lower() in (CPU, NONE):
        return value.lower()
    parse_arch(value)
    return value


def parse_platform_name(value: str) -> Platform:
    platform = Platform.of(value.strip().lower().removesuffix("/v8"))
    if platform not in PLATFORMS:
        fix = f"Write {listing(PLATFORMS, 'or')}."
        raise BadInput(f"'{value}' is not a platform that imgbuild makes images for", fix)
    return platform


def parse_repository_name(value: str) -> str:
    if not re.fullmatch(_REPOSITORY, value, re.ASCII):
        fix = "Write one like registry.example.com/team/ml: lower case, no tag, and short."
        raise BadInput(f"{value!r} is not a repository", fix)
    return value


def _tag(value: str) -> str:
    if "{image:" in value or not is_tag(placeholders.replace_all(value, "x")):
        fix = (
            "Use letters, digits, dots, _ and -, and {release}, {major}, {minor}, {id}, {version}, "
            "{version:PACKAGE}, {commit}, {commit:N}, {date}, {branch} or {env:NAME}."
        )
        raise BadInput(f"{value!r} is not a tag", fix)
    return value


def is_tag(text: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]{0,127}", text, re.ASCII))


def _key_by_platform(value: Any) -> Any:
    """Return `archs` as a mapping by platform. A plain list is kept under an empty name."""
    return value if isinstance(value, dict) else {"": value}


def _require_quoted_tags(value: Any) -> Any:
    """Refuse a tag that needs quotes. Without quotes, YAML reads {release} as a mapping."""
    items = value if isinstance(value, list) else [value]
    return list(map(_require_quoted, items))


def _require_quoted(value: Any) -> Any:
    is_bare = isinstance(value, dict) and list(value.values()) == [""]
    return f"{{{next(iter(value))}}}" if is_bare else value


def _parse_port(value: str) -> str:
    match = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?(/(tcp|udp|sctp))?", value.lower())
    if not match or not 0 < int(match[1]) <= int(match[2] or match[1]) < 65536:
        fix = "Write one like 8000 or 53/udp. The host's port is for `docker run -p`."
        raise BadInput(f"{value!r} is not a port", fix)
    return value.lower()


def _strip(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


def _wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _split_commas(value: Any) -> Any:
    if not isinstance(value, str | list):
        return value
    parts = (v.split(",") if isinstance(v, str) else [v] for v in _wrap_in_list(value))
    return [part for group in parts for part in group]


def _split_secrets(value: Any) -> Any:
    """Split at commas, but keep an `id=` together with the `env=` or `src=` after it."""
    items = _split_commas(value)
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        return items
    return re.split(r",(?!env=|src=)", ",".join(map(str.strip, items))) if items else []


def _require_not_empty(values: list[str]) -> list[str]:
    if not values:
        raise ValueError(BadInput("the list is empty", "Give at least one value."))
    return list(dict.fromkeys(values))


Line = Annotated[str, _check(_require_one_line), WithJsonSchema(_SCALAR)]
Word = Annotated[str, _check(_require_filled), _check(_require_one_line), WithJsonSchema(_SCALAR)]
Script = Annotated[
    str, _check(_require_filled), _make_validator(r"[^\x00]*", "a command", "Remove the NUL.")
]
Words = Annotated[list[Word], BeforeValidator(_wrap_in_list), _SCALARS]
Scripts = Annotated[list[Script], BeforeValidator(_wrap_in_list), _SCALARS]


def _test(value: Any) -> str | tuple[str, ...]:
    """Read one test: a line for a shell, or the words of a command."""
    if isinstance(value, list) and value:
        return tuple(TypeAdapter(list[Line]).validate_python(value))
    return TypeAdapter(Script).validate_python(value)


Tests = Annotated[
    list[Annotated[str | tuple[str, ...], PlainValidator(_test)]],
    BeforeValidator(_wrap_in_list),
    WithJsonSchema({"type": ["array", "string"], "items": {"type": ["array", *_SCALAR["type"]]}}),
]


def _allow_several(kind: Any) -> Any:
    return Annotated[
        list[kind], BeforeValidator(_split_commas), AfterValidator(_require_not_empty), _SCALARS
    ]


def _make_choices(pattern: str, example: str) -> Any:
    shape = _make_validator(f"auto|{pattern}", "a version", f"Write one like {example}, or auto.")
    return _allow_several(Annotated[Word, AfterValidator(str.lower), shape])


_Gpus: Any = _allow_several(Annotated[Word, _check(parse_gpu_or_cpu)])
Archs = Annotated[
    dict[Annotated[str, _check(lambda name: name and parse_platform_name(name))], _Gpus],
    BeforeValidator(_key_by_platform),
    WithJsonSchema({"type": ["array", "object", "string", "number"]}),
]
Platforms: Any = _allow_several(Annotated[Word, _check(parse_platform_name)])
Tags = Annotated[
    list[Annotated[Word, _check(_tag)]], BeforeValidator(_require_quoted_tags), _SCALARS
]
Text = Annotated[
    Line, BeforeValidator(_require_quoted)
]  # it may be one placeholder, with no quotes
Cards: Any = _allow_several(Annotated[Word, _check(parse_gpu_or_cpu)])
Releases: Any = _allow_several(Annotated[Word, _check(parse_version_choice)])
Cudas: Any = _make_choices(r"\d+(\.\d+){0,2}", "12.4")
Cudnns: Any = _make_choices(r"\d+(\.\d+){0,3}", "8.9")
Pythons: Any = _make_choices(r"\d\.\d+(\.\d+)?", "3.11")
FrameworkName = Annotated[
    Word,
    _check(parse_framework_name),
    WithJsonSchema({"enum": [*frameworks.ALL, *frameworks.ALIASES]}),
]
Driver = Annotated[
    Word, _make_validator(r"\d{3,4}(\.\d+){0,2}", "a driver version", "Write one like 535.")
]
Name = Annotated[
    Word,
    _make_validator(r"\w[\w.-]*", "usable in a tag", "Use letters, digits, dots, _ and - only."),
]
Repositories: Any = _allow_several(Annotated[Word, _check(parse_repository_name)])
ImageName = Annotated[
    Word,
    _make_validator(
        rf"{_REPOSITORY}(:\w[\w.-]{{0,127}})?(@sha256:[0-9a-f]{{64}})?",
        "an image's name",
        "Write one like debian:bookworm-slim.",
    ),
]
AptPackage = Annotated[
    Word,
    _make_validator(
        r"[a-z0-9][a-z0-9+.-]+(:[a-z0-9]+)?(=[\w.+:~*-]+)?",
        "a Debian package",
        "List one name to an item, such as git or git=1:2.39.*.",
    ),
]
AptPackages = Annotated[list[AptPackage], BeforeValidator(_split_commas), _SCALARS]
PackageName = Annotated[
    Word,
    _make_validator(
        r"[A-Za-z0-9][\w.-]*", "a package's name", "List names alone, with no version."
    ),
    AfterValidator(lambda name: str(canonicalize_name(name))),
]
PackageNames = Annotated[list[PackageName], BeforeValidator(_split_commas), _SCALARS]
Variable = Annotated[
    str, _make_validator(r"[A-Za-z_]\w*", "a variable's name", "Use letters, digits and _ only.")
]
LabelName = Annotated[
    str,
    _make_validator(
        r"(?!imgbuild\.)\w[\w./-]*",
        "a label's name",
        "Use letters, digits and . / _ - only; names under imgbuild. are taken.",
    ),
]
User = Annotated[
    Word,
    _make_validator(
        r"\w[\w.-]*(:\w[\w.-]*)?", "a user", "Write a name or number, with :group if needed."
    ),
]
ImagePath = Annotated[Word, _make_validator("/.*", "an absolute path", "Start it with /.")]
Index = Annotated[
    Word,
    _make_validator(
        r"https?://[!-~]+", "an index's address", "Write one like https://example.com/simple."
    ),
]
_SECRET = r"[A-Za-z_]\w*|id=[\w.-]+,(env=[A-Za-z_]\w*|src=[^,\n]+)"
_SECRET_FORMS = "Write a variable's name, or in quotes 'id=ID,env=NAME' or 'id=ID,src=FILE'."
Secrets = Annotated[
    list[
        Annotated[str, BeforeValidator(_strip), _make_validator(_SECRET, "a secret", _SECRET_FORMS)]
    ],
    BeforeValidator(_split_secrets),
    _SCALARS,
]
Port = Annotated[Word, _check(_parse_port)]
Ports = Annotated[list[Port], BeforeValidator(_split_commas), _SCALARS]
Volume = Annotated[
    ImagePath,
    _make_validator(
        r"(?!/*(opt(/+(conda|cuda|imgbuild|compiler)(/.*)?)?|usr(/+(local|lib|bin))?)?/*$)[^:]+",
        "a folder that can be a volume",
        "Name a folder that holds no libraries, such as /data. Its host side is for `docker run "
        "-v`.",
    ),
]
Volumes = Annotated[list[Volume], BeforeValidator(_wrap_in_list), _SCALARS]
