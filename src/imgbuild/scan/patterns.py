"""The patterns that readers look for."""

import re
import tomllib
from pathlib import Path

_data = tomllib.loads(Path(__file__).with_name("patterns.toml").read_text(encoding="utf-8"))

# Searched for in an ELF file's table of symbol names.
FRAMEWORK_SYMBOL = "_Z(?:T[A-Z]|GV)?NK?(?:{})|{}".format(
    "|".join(_data["namespaces"]), "|".join(_data["prefixes"])
).encode()
GLIBC_VERSION = rb"GLIBC_(2\.[0-9]+)[.0-9]*\x00"
MODULE_SYMBOL, NVRTC_SYMBOL = b"PyInit_", b"nvrtcCompileProgram"
GET_PTX, GET_CUBIN = b"nvrtcGetPTX", b"nvrtcGetCUBIN"
LLVM_SYMBOL = b"_ZN4llvm2cl6Option11addArgumentEv"  # LLVM calls this while it is being loaded
# Searched for in .rodata. NumPy 2 moved its C interface from numpy.core to numpy._core.
NUMPY_API, NUMPY_1, NUMPY_2 = b"_ARRAY_API", b"numpy.core.", b"numpy._core"
# Searched for in every data section.
CUDA_NAME = rb"lib(?:cu|nv)[A-Za-z_]+\.so\.[0-9]+(?:\.[0-9]+)?\x00"

# Searched for in paths. Any other file is read only if it starts as an ELF file does.
LIBRARY = re.compile(r"\.(so(\.[0-9]+)*|node)$")
PTXAS = re.compile(r"/ptxas(-\w+)?$")
TEXT = re.compile(
    r"(\.dist-info/(METADATA|INSTALLER|RECORD|WHEEL)|/conda-meta/[^/]+\.json|/etc/ld\.so\.cache"
    r"|/etc/ld\.so\.conf(\.d/[^/]+\.conf)?|/etc/passwd"
    rf"|/var/lib/dpkg/status|/os-release|{'|'.join(_data['build_facts'])})$"
)
PRESENCE = re.compile(r"/libdevice[^/]*\.bc$")
NAMED = re.compile("|".join(each.pattern for each in (LIBRARY, PTXAS, TEXT, PRESENCE)))
SOURCE = re.compile(r"\.(py[ci]?|h|hpp|cuh|inc|js|ts|gz)$")  # never opened
