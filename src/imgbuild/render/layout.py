"""Which locked packages go in which layer, and where. Layers go from rarely to often changed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from imgbuild import frameworks
from imgbuild.lock.lockfile import Lock, Pin, SourcePin, list_nvcc_users
from imgbuild.model import Cell, Platform
from imgbuild.reference import facts, sonames

PREFIX, WHEELS = "/opt/conda", "/opt/cuda/wheels"
# Each of these is hundreds of megabytes, and has a layer to itself. Those that more releases share
# come first.
_OWN_LAYER = ("cufft", "curand", "cusolver", "cusparse", "cusparseLt", "nccl", "cublas", "cudnn")
_NVCC = re.compile("cuda-|libnv")  # its lockfile also has a gcc, and the image has one already
_NOT_OF_PYTHON = ("man", "share/man", "share/info", "share/doc", "lib/*.a", "lib/python3*/test")
_NOT_OF_GCC = (
    *("share", "lib/lib*san*", "libexec/gcc/*/*/lto1"),
    *(f"bin/*-{tool}" for tool in ("lto-dump", "gcov*", "dwp", "ld.gold")),
    *(f"*/sysroot/usr/{folder}" for folder in ("share", "lib64/locale", "lib64/gconv")),
)
# What a C program needs of TensorFlow's wheel, and what an audit learns its build from.
_NOT_OF_C_LIBRARY = (
    r"(?!tensorflow/libtensorflow_[^/]*\.so\.2$|[^/]*\.(libs|dist-info)/|.*/(build_info\.py"
    r"|cuda_config\.h|ctstring[^/]*\.h)$|.*/(include/tensorflow|tsl)/c/)"
)


@dataclass(frozen=True, kw_only=True)
class Place:
    """Where wheels are installed."""

    python: str  # its minor version
    root: str | None = None  # a folder of their own, in place of Python's
    left_out: str = ""  # matches the start of each path in site-packages that is left out
    shares_nvidia: bool = False  # whether site-packages/nvidia is a link into NVIDIA's folder

    @property
    def site(self) -> str:
        return self.root or f"{PREFIX}/lib/python{self.python}/site-packages"


@dataclass(frozen=True, kw_only=True)
class WheelLayer:
    name: str
    about: str
    pins: tuple[Pin, ...]
    place: Place


@dataclass(frozen=True, kw_only=True)
class CondaLayer:
    name: str
    about: str
    pins: tuple[Pin, ...]
    prefix: str
    left_out: tuple[str, ...] = ()  # globs


def _list_pins(lock: Lock, layer: str) -> tuple[Pin, ...]:
    return tuple(pin for pin in lock.pypi if pin.layer == layer)


def locate_site(lock: Lock, left_out: str = "") -> Place:
    minor = ".".join(lock.versions()["python"].split(".")[:2])
    return Place(python=minor, left_out=left_out, shares_nvidia=bool(_list_pins(lock, "cuda")))


def list_stack_layers(cell: Cell, lock: Lock) -> Iterator[CondaLayer | WheelLayer]:
    every = (
        *_list_cuda_layers(lock),
        *_list_tool_layers(cell, lock),
        *_list_framework_layers(cell, lock),
    )
    return (layer for layer in every if layer.pins)


def make_packages_layer(lock: Lock) -> WheelLayer:
    pins = _list_pins(lock, "packages")
    return WheelLayer(name="packages", about="Your packages.", pins=pins, place=locate_site(lock))


def _list_cuda_layers(lock: Lock) -> Iterator[CondaLayer | WheelLayer]:
    """Yield the layers of CUDA libraries.

    These come before Python, so that an engine stores them once for different Pythons.
    """
    for pin in (pin for pin in lock.conda if pin.layer == "cuda"):
        name, about = f"conda-{pin.name}", f"{pin.name} {pin.version}."
        shared = ("include", "lib/libcudnn*.so") if pin == lock.second_cudnn else ()
        yield CondaLayer(
            name=name, about=about, pins=(pin,), prefix="/opt/cuda/toolkit", left_out=shared
        )

    def library(pin: Pin) -> str:
        return next((n for n in _OWN_LAYER if sonames.is_wheel_of(pin.name, n)), "cuda")

    for name in ("cuda", *_OWN_LAYER):
        yield WheelLayer(
            name=name.lower(),
            about=f"NVIDIA's {'smaller wheels' if name == 'cuda' else name}.",
            pins=tuple(pin for pin in _list_pins(lock, "cuda") if library(pin) == name),
            place=Place(python=locate_site(lock).python, root=WHEELS, left_out="bin/"),
        )


def _list_gcc(platform: Platform) -> tuple[Pin, ...]:
    lines = (Path(__file__).with_name("vendor") / "compiler.lock").read_text("utf-8").splitlines()
    rows = (line.split() for line in lines if line.startswith(platform.architecture))
    return tuple(
        Pin(name="gcc", version="0", layer="compiler", file=file, sha256=(sha256,))
        for _, file, sha256 in rows
    )


def _list_tool_layers(cell: Cell, lock: Lock) -> Iterator[CondaLayer]:
    wanted = cell.config.compiler
    for_dockerfile = cell.config.devel and cell.config.dockerfile
    every: list[Pin | SourcePin] = [*lock.pypi, *(lock.sources or ())]
    runs_nvcc = lock.has_nvcc and (cell.requirements.keeps_nvcc or list_nvcc_users(every))
    compiles = lock.compiles or any(facts.of(p.name, p.version).compiles for p in lock.pypi)
    if wanted or (wanted is None and (compiles or runs_nvcc or for_dockerfile)):
        yield CondaLayer(
            name="gcc",
            about="A C and C++ compiler, for the packages that compile at run time.",
            pins=_list_gcc(cell.targets.platform),
            prefix="/opt/compiler",
            left_out=_NOT_OF_GCC,
        )
    if runs_nvcc and wanted is not False:
        yield CondaLayer(
            name="run-nvcc",
            about="CUDA's compiler, for the packages that run it.",
            pins=tuple(p for p in lock.conda if p.layer == "nvcc" and _NVCC.match(p.name)),
            prefix="/opt/nvcc",
            left_out=("include", "lib64"),
        )
    yield CondaLayer(
        name="python",
        about=f"Python {lock.versions()['python']}.",
        pins=tuple(pin for pin in lock.conda if pin.layer == "python"),
        prefix=PREFIX,
        left_out=_NOT_OF_PYTHON,
    )


def _list_framework_layers(cell: Cell, lock: Lock) -> Iterator[WheelLayer]:
    framework = frameworks.ALL[cell.requirements.framework]
    is_python = framework.language == "python"
    dropped = () if cell.config.devel or not is_python else framework.build_only
    own = [folder for folder in dropped if re.match(f"({framework.package})/", folder)]
    wants_clang = any(p.lower().startswith("libclang") for p in cell.requirements.packages.named)
    others = [] if wants_clang else [folder for folder in dropped if folder not in own]

    def without(folders: list[str]) -> Place:
        """cuda_config.h stays: it is how an audit learns the build."""
        return locate_site(lock, rf"({'|'.join(folders)})/(?!.*cuda_config\.h$)" if folders else "")

    alone = Place(
        python=locate_site(lock).python, root="/opt/tensorflow", left_out=_NOT_OF_C_LIBRARY
    )
    about = framework.runtime + (", less the headers that `devel: true` keeps." if own else ".")
    for name, text, place in (
        ("framework", about, without(own) if is_python else alone),
        ("large", "Its compiled dependencies.", without(others)),
        ("small", "Its other dependencies, which change most often.", locate_site(lock)),
    ):
        yield WheelLayer(name=name, about=text, pins=_list_pins(lock, name), place=place)
