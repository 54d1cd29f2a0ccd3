"""A package's libraries to the code that its verdicts come from."""

from collections.abc import Sequence

from imgbuild.model import Artifact, Library
from imgbuild.reference import facts, sonames, tables
from imgbuild.scan.tree import NOT_ELF
from imgbuild.support.text import agree, listing, numbers
from imgbuild.verdict.kernels import Bindings, BuiltIn, Compiled, OneOf, is_vendor_decider
from imgbuild.verdict.needs import Needs, Surroundings
from imgbuild.verdict.parts import Parts, find_cuda_in_name
from imgbuild.verdict.per_gpu import Code, GpuVerdict

_FEW = 8  # fatbins: a package that calls NVRTC and has no more than this compiles the rest


def _list_damage(libraries: Sequence[Library]) -> list[str]:
    return [
        f"{library.path} is damaged: {library.damage}" for library in libraries if library.damage
    ]


def collect_framework_code(
    package: Artifact, vendor: Sequence[Library], gaps: Sequence[str] = ()
) -> BuiltIn:
    """Collect a framework's GPU code.

    A framework's main library is the one with the most fatbins.
    """
    own = package.libraries
    coded = [library for library in own if library.main]
    if not coded and any(library.other for library in own):
        gaps = [*gaps, "its device code is all outside .nv_fatbin"]
    candidates = (library for library in coded if not is_vendor_decider(library))
    return BuiltIn(
        name=package.framework,
        version=package.version,
        cuda=package.built_for.cuda,
        main=max(candidates, key=lambda library: len(library.main), default=None),
        others=[*coded, *vendor] if coded else [],
        gaps=[*_list_damage([*own, *vendor]), *gaps],
    )


def collect_toolkit_code(libraries: Sequence[Library]) -> BuiltIn:
    """Collect the GPU code of NVIDIA's libraries alone.

    cuBLAS and cuDNN decide if they are present, and otherwise the largest library does.
    """
    coded, gaps = [library for library in libraries if library.main], _list_damage(libraries)
    # cuFFT keeps its code in .data, and a stub in .nv_fatbin that must not decide.
    real = [lib for lib in coded if len(lib.main) > 1 or len(lib.other) < 100]
    real = [lib for lib in real if not lib.name.startswith("libcufftw")]
    if not real and (coded or any(library.other for library in libraries)):
        gaps.append("its device code is outside .nv_fatbin, where the verdict rule does not reach")
    largest = max(real, key=lambda library: len(library.main), default=None)
    return BuiltIn(
        name=None,
        version=None,
        cuda=sonames.infer_cuda(n for lib in libraries for n in (*lib.needed, lib.soname or "")),
        main=None if any(map(is_vendor_decider, real)) else largest,
        others=real,
        gaps=gaps,
    )


def _list_own_libraries(package: Artifact) -> list[Library]:
    return [library for library in package.libraries if not sonames.VENDORS.match(library.name)]


def list_assemblers(package: Artifact) -> list[str]:
    """Return the CUDA release of each ptxas that a package brings in place of kernels."""
    if package.source == "files" or any(library.main for library in _list_own_libraries(package)):
        return []
    return [library.version for library in package.libraries if library.version]


def compiles(package: Artifact) -> bool:
    own = _list_own_libraries(package)
    calls_nvrtc = any(sonames.family(name) == "nvrtc" for lib in own for name in lib.opens)
    few = sum(len(library.main) for library in own) <= _FEW
    is_compiler = calls_nvrtc and few and not package.framework and not is_bindings(package)
    return bool(list_assemblers(package)) or is_compiler


def is_bindings(package: Artifact) -> bool:
    return bool(package.libraries) and facts.of(package.name, package.version).is_bindings


def _infer_cuda(package: Artifact, main: Library, needs: Needs) -> str | None:
    """Return the CUDA that built a package: from the libraries that it names, its PTX or its
    targets.
    """
    linked = (name for lib in _list_own_libraries(package) for name in lib.needed)
    opened = (name for lib in _list_own_libraries(package) for name in lib.opens)
    stated = (
        sonames.infer_cuda(main.needed)
        or sonames.infer_cuda(needs.opened)
        or find_cuda_in_name(main)
    )
    stated = package.built_for.cuda or stated or sonames.infer_cuda(linked)
    if stated := stated or sonames.infer_cuda(opened) or main.compiled_with:
        return stated
    if isas := [isa for fatbin, _ in main.main.groups for _, isa in fatbin.ptx]:
        return tables.cuda_of_ptx(max(isas, key=numbers))
    # Its targets bound its toolkit from both sides, which may leave one major.
    gpus = [tables.gpu(f"sm_{target.rstrip('af')}") for target in main.main.sass()]
    fitting = [each for each in tables.TOOLKITS if all(gpu.compiled_by(each) for gpu in gpus)]
    return fitting[0] if len({numbers(each)[0] for each in fitting}) == 1 else None


def _describe_compiled_code(package: Artifact, needs: Needs, around: Surroundings) -> Code:
    row = facts.of(package.name, package.version)
    oldest = (row.oldest, row.source) if row.oldest else None
    if releases := list_assemblers(package):
        return Compiled("ptxas", releases, oldest)
    name = next((name for name in needs.opened if sonames.family(name) == "nvrtc"), "")
    takes_ptx = {
        output for library in _list_own_libraries(package) for output in library.nvrtc_outputs
    } == {"ptx"}
    if release := around.nvrtc(name):
        return Compiled("NVRTC", [release], oldest, takes_ptx=takes_ptx)
    possible = [each for each in tables.TOOLKITS if agree(each, sonames.major(name))]
    doubt = GpuVerdict(
        verdict="unknown",
        why=("the NVRTC that is installed beside it decides",),
        fix="Audit the environment or image that holds both.",
    )
    return OneOf([Compiled("NVRTC", [each], oldest) for each in possible or tables.TOOLKITS], doubt)


def collect_package_code(
    package: Artifact, parts: Parts, needs: Needs, around: Surroundings, *, named: bool
) -> Code | None:
    """Collect a package's GPU code. Return None if the package has none and compiles none."""
    if is_bindings(package):
        return Bindings(f"{numbers(package.version)[0]}.0")
    if compiles(package):
        return _describe_compiled_code(package, needs, around)
    own = _list_own_libraries(package)
    gaps = _list_damage([lib for lib in own if lib.damage != NOT_ELF or all(e.damage for e in own)])
    if not parts.mains and not parts.cudas and any(library.other for library in own):
        gaps.append("its device code is outside .nv_fatbin, where the verdict rule does not reach")
    elif not parts.mains and not parts.cudas and not (gaps and named):
        return None
    vendor = [
        *around.vendor_code(package, needs.cuda),
        *filter(is_vendor_decider, package.libraries),
    ]
    mains: Sequence[Library | None] = [*parts.mains] or [None]
    options = [
        BuiltIn(
            name=package.framework or package.name,
            version=package.version,
            cuda=_infer_cuda(package, main, needs) if main else None,
            main=main,
            others=[*parts.others, *vendor] if main else [],
            accelerators=parts.accelerators,
            gaps=gaps,
        )
        for main in mains
    ]
    fix = (
        f"Audit it beside its framework. It has builds for CUDA {listing(parts.cudas)}."
        if parts.cudas
        else "Try it on that GPU. If it works there, name it under `optional`."
    )
    doubt = GpuVerdict(verdict="unknown", why=(parts.doubt,), fix=fix) if parts.doubt else None
    return OneOf(options, doubt)
