"""Finding the libraries that each GPU feature loads late, where the program would find them."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from imgbuild.model import FEATURES, Finding, Library
from imgbuild.reference import features, sonames
from imgbuild.scan.loader import Loader
from imgbuild.scan.metadata import distributions
from imgbuild.support.text import agree, numbers, some_of
from imgbuild.verdict.features import FeatureUser
from imgbuild.verdict.installed.stack import FoundStack
from imgbuild.verdict.installed.stack_checks import say_how_to_install
from imgbuild.verdict.per_gpu import cudnn_fits
from imgbuild.verdict.per_package import JudgedPackage


def inspect_framework(stack: FoundStack, reported: Sequence[str]) -> FeatureUser:
    """Return a framework's libraries and what is wrong with them, but for files in `reported`."""
    user = FeatureUser(name=stack.framework.name, package=stack.entry.name)
    own = [lib for lib in stack.install.libraries if features.find_listed_features(lib.path)]
    # The framework's own come first, since their search paths lead to NVIDIA's.
    user.libraries = [lib for lib in own if lib.kind == "library" and "ptxas" not in lib.name]
    user.libraries += (lib for name, lib in stack.loaded.items() if sonames.family(name))
    for name, is_needed in stack.framework.list_late_libraries(stack.install).items():
        if library := stack.find_late(name):
            user.libraries.append(library)
        elif is_needed and not any(each.startswith(name) for each in reported):
            user.findings.append(_report_absent(stack, name))
    for library in list(dict.fromkeys(user.libraries)):
        if re.match(r"libcudnn\.so", library.name):
            user.findings += _check_cudnn_parts(stack, user, library, reported)
        elif re.match(r"libnvrtc[.-](?!builtins|alt)", library.name):
            user.findings += _check_builtins(stack.loader, user, library, reported)
    return user


def inspect_cupy(loader: Loader, package: JudgedPackage, reported: Sequence[str]) -> FeatureUser:
    """Return CuPy's libraries. It searches widely, and the audit has refused any that it lacks."""
    user = FeatureUser(name="cupy", package=package.entry.name)
    names = {n for lib in package.entry.libraries for n in (*lib.needed, *lib.opens)}
    for name in sorted(name for name in names if sonames.family(name) and "cudnn" not in name):
        elsewhere = (
            loader.library(path) for path in loader.anywhere(name) if "/stubs/" not in path
        )
        if library := loader.find(name) or next(filter(None, elsewhere), None):
            user.libraries.append(library)
            if sonames.family(name) == "nvrtc":
                user.findings += _check_builtins(loader, user, library, reported)
    return user


def _report_absent(stack: FoundStack, name: str) -> Finding:
    fix, in_dockerfile = say_how_to_install(stack, str(sonames.family(name)))
    return Finding(
        cause="cuda-library-mismatch",
        severity="error",
        message=f"{stack.subject} loads {name} on a GPU, and will not find it",
        evidence=tuple(f"there is one at {path}" for path in stack.loader.anywhere(name)[:2]),
        fix=fix,
        dockerfile_fix=in_dockerfile,
        features=features.find_listed_features(name) or FEATURES,
    )


def _check_cudnn_parts(
    stack: FoundStack, user: FeatureUser, cudnn: Library, reported: Sequence[str]
) -> Iterator[Finding]:
    loader, major, folder = stack.loader, sonames.major(cudnn.name), posixpath.dirname(cudnn.path)
    parts = features.CUDNN_PARTS.get(major, [])
    if user.name == "onnxruntime":  # it only infers
        parts = [part for part in parts if not part.endswith("_train")]
    names = [f"libcudnn_{part}.so.{major}" for part in parts]
    found = {n: loader.find_for(cudnn, n) or loader.library(f"{folder}/{n}") for n in names}
    user.libraries += filter(None, found.values())
    # A wheel's RECORD says which parts it should have.
    is_in_wheel = "-packages/" in cudnn.path or "/nvidia/cudnn/" in cudnn.path
    absent = [name for name in names if not found[name] and name not in reported]
    if absent and not (is_in_wheel and _find_wheel_version(loader, cudnn)):
        yield Finding(
            cause="cudnn-mismatch",
            severity="error",
            message=f"the cuDNN in {folder} lacks {some_of(absent, 3)}",
            fix="Install the whole of cuDNN: it opens these parts when they are first used.",
            features=tuple(
                {f: None for name in absent for f in features.list_features_needing(name)}
            ),
        )
    built = stack.built.cudnn
    for part in (p for p in found.values() if p and posixpath.dirname(p.path) != folder):
        version = _find_wheel_version(loader, part) or sonames.version(part.name) or ""
        if built and "." in version and not cudnn_fits(built, version):
            yield _report_hidden_cudnn(stack, part, version)
            return


def _find_wheel_version(loader: Loader, cudnn: Library) -> str | None:
    """Return the version of the wheel that a part of cuDNN belongs to, if it belongs to one."""
    tree = loader.tree
    for each in (each for each in distributions(tree) if sonames.is_wheel_of(each.name, "cudnn")):
        if cudnn.path.startswith(tree.resolve(f"{each.root}/nvidia/cudnn") + "/"):
            return each.version
    return None


def _report_hidden_cudnn(stack: FoundStack, part: Library, version: str) -> Finding:
    folder = posixpath.dirname(part.path)
    return Finding(
        cause="cudnn-mismatch",
        severity="error",
        message=f"cuDNN {version} in {folder} hides the cuDNN {stack.built.cudnn} of "
        f"{stack.subject}",
        evidence=(f"the loader finds {part.path} first",),
        fix=f"Remove that copy, or take {folder} off LD_LIBRARY_PATH.",
        features=features.list_features_needing("libcudnn.so"),
    )


def _check_builtins(
    loader: Loader, user: FeatureUser, nvrtc: Library, reported: Sequence[str]
) -> Iterator[Finding]:
    """Check the library that NVRTC opens when it compiles."""
    release = str(numbers(sonames.version(nvrtc.name) or "0")[0])
    names = [name for name in loader.by_name if re.match(r"libnvrtc-builtins(?!\.alt)", name)]
    names = [
        n for n in names if agree(sonames.version(n) or release, release) and loader.anywhere(n)
    ]
    folder = posixpath.dirname(nvrtc.path)
    if any(name.startswith("libnvrtc-builtins") for name in reported):
        return
    if not names:
        problem, fix = "is missing", "Install the whole of NVRTC, which includes that library."
    elif user.name == "jax" and not any(loader.find_for(nvrtc, name) for name in names):
        # torch and CuPy load it themselves, and the tests of a build show whether they do.
        problem, fix = "is off the loader's path", f"Add {folder} to LD_LIBRARY_PATH."
    else:
        return
    message = f"NVRTC cannot compile for {user.package}: libnvrtc-builtins {problem}"
    needing = features.list_features_needing(nvrtc.name)
    yield Finding("cuda-library-mismatch", "error", message, fix, features=needing)
