"""A conda environment.yml. Its framework, CUDA and Python become the row's."""

import re
from contextlib import suppress
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from imgbuild.errors import BadInput
from imgbuild.frameworks.torch import OWN_PACKAGES
from imgbuild.spec.document import Document
from imgbuild.spec.project import requirements
from imgbuild.spec.project.stated import Stated
from imgbuild.support.text import listing, some_of

_SPEC = re.compile(
    r"(?:([\w./:-]+)::)?([\w.-]+)\s*([<>=!~]*\s*[\w.*+,<>=!|]*?)(?:(?<=[\w*])[=\s][\w*.]+)?",
    re.ASCII,
)
_CHANNELS = ("conda-forge", "defaults", "nodefaults", "main", "anaconda", "pytorch", "nvidia")
_MIRROR = re.compile(r"/(conda-forge|main|free|r|pro|msys2|menpo|bioconda|pytorch|nvidia)/?$")
# Conda's builds of these bring a framework of their own, so they come from the package index.
_WHEELS = {
    **dict.fromkeys(("pytorch", "pytorch-gpu", "pytorch-cpu"), "torch"),
    **dict.fromkeys(("tensorflow", "tensorflow-gpu", "tensorflow-base"), "tensorflow"),
    **{name: name for name in (*OWN_PACKAGES, "jax", "xformers", "keras", "pytorch-lightning")},
    **{name: name for name in ("lightning", "transformers", "accelerate", "timm", "torchmetrics")},
    **{f"cuda-{name}": f"cuda-{name}" for name in ("python", "bindings", "core", "pathfinder")},
}
_CUDAS = ("pytorch-cuda", "cudatoolkit", "cuda-version", "cuda-toolkit", "cuda")
# `conda env export` lists these, but the image brings its own. Their versions are often from
# another channel, and would not solve on conda-forge.
_PLUMBING = re.compile(
    r"_.*|cuda-.*|cudnn|nccl|cudatoolkit-dev|cpuonly|pytorch-mutex|torchtriton|jaxlib|pip|setuptools"
    r"|wheel|python_abi|blas|mkl.*|intel-openmp|llvm-openmp|tbb|ca-certificates|certifi|openssl"
    r"|ld_impl.*|ncurses|readline|sqlite|tk|tzdata|xz|zlib|bzip2|zstd|lz4-c"
    r"|lib(gcc|gomp|stdcxx|gfortran|ffi|uuid|nsl|edit|sqlite|zlib|xcrypt|expat|lzma|cu(?!rl|ps)|npp|nv).*"
)


def parse_conda_spec(text: str) -> tuple[str, str]:
    """Return a name and a version specifier.

    A build string is dropped, since it is one channel's.
    """
    if not (match := _SPEC.fullmatch(text.strip())):
        raise BadInput(f"'{text}' is not a conda package", "Write one like ffmpeg or ffmpeg=7.")
    channel, name, version = match[1], match[2].lower(), match[3].replace(" ", "")
    if channel and channel.split("/")[0] not in _CHANNELS:
        fix = "Take that channel off if conda-forge has it, or take it from a package index."
        raise BadInput(f"{name} is from the channel {channel}, and only conda-forge is used", fix)
    if re.fullmatch(r"=?[0-9][\w.]*?\.?\*?", version):
        version = f"=={version.strip('=*.')}.*"
    return name, version


def read(path: Path, stated: Stated) -> None:
    document = Document(path, requirements.BESIDE)
    listed = document.data.get("dependencies") if isinstance(document.data, dict) else None
    if not isinstance(listed, list):
        raise BadInput(f"{path.name} has no list of `dependencies`", "Name a conda environment.")
    left_out = []
    for number, item in enumerate(listed):
        if isinstance(item, dict) and isinstance(item.get("pip"), list | str):
            texts = item["pip"] if isinstance(item["pip"], list) else [item["pip"]]
            lines = (
                (document.line(("dependencies", number, "pip", n)), line)
                for n, text in enumerate(texts)
                for _, line in requirements.number_lines(str(text))
            )
            requirements.read_lines(lines, path, stated)
            continue
        stated.origin = f"{path.name}, line {document.line(('dependencies', number))}"
        try:
            name, version = parse_conda_spec(str(item))
            if not _map_to_row(name, version, path, stated):
                left_out.append(name)
        except BadInput as error:
            raise BadInput(f"{stated.origin}: {error.message}", error.fix) from None
    stated.origin = path.name
    if left_out := [name for name in left_out if name != "pip"]:
        stated.note(f"{some_of(left_out, 5)} left out: the image has its own")
    for name, value in (document.data.get("variables") or {}).items():
        is_plain = isinstance(value, str) and value.isprintable()
        if not (is_plain and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)):
            fix = "Give it a name of letters, digits and _, and a value on one line."
            raise document.error(("variables", name), f"{name!r} cannot be a variable", fix)
        stated.env[name] = value
    channels = document.data.get("channels") or []
    for number, channel in enumerate(channels):
        is_private = "://" in str(channel) and not _MIRROR.search(str(channel))
        if is_private and stated.conda:  # conda-forge may have another package of the same name
            fix = "Take it off if conda-forge has the packages, or take them from a package index."
            raise document.error(("channels", number), "only conda-forge can be used", fix)
    if others := [str(each) for each in channels if str(each).split("/")[0] not in _CHANNELS]:
        names = (each.rstrip("/").rpartition("/")[2] for each in others)  # a path may hold a token
        stated.note(f"conda-forge is used in place of {listing(names)}")


def _map_to_row(name: str, version: str, path: Path, stated: Stated) -> bool:
    minor = re.match(r"==([0-9]+(\.[0-9]+)?)", version)
    if name == "python":
        stated.bound("python", f"=={minor[1]}.*" if minor else version)
    elif name in _CUDAS:
        # Only torch has a build for each of several CUDAs.
        if not (minor and stated.framework and stated.framework.name == "torch"):
            return False
        stated.bound("cuda", minor[1])
        stated.note(f"{name} is taken as the row's `cuda`")
    elif name in _WHEELS:
        stated.add(_WHEELS[name] + version, path.parent)
        if stated.is_framework(_WHEELS[name]):
            stated.wanted.pop()
            stated.note(f"{name} is taken as the row's framework")
    elif _PLUMBING.fullmatch(name):
        return False
    else:
        stated.conda.append(f"{name} {version}".strip())
        with suppress(InvalidSpecifier):  # a wheel that needs it gets the same version
            if version:
                stated.constraints.append(f"{name}{SpecifierSet(version)}")
    return True
