"""The parts of a manifest that say how an image runs: its runtime and its launcher."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Runtime(BaseModel):
    """How to run a command in a sealed image. The tests are planned from this."""

    model_config = ConfigDict(frozen=True)

    python: str | None = None  # the Python that has imgbuild's own code, if the image has one
    python_options: tuple[str, ...] = ()
    program_python: str | None = None  # the program's Python, if it finds other packages
    variables: dict[str, str] = {}  # that the image's start script sets for the program
    shell: str = "sh"
    user_id: int | None = None  # of the image's user, if its config gives a name
    test_user: str | None = None  # if set, the image must work as this user on a read-only root
    entrypoint_prefix: tuple[str, ...] = ()  # the launcher, if it is in front of the entrypoint


# The runtime of an image that imgbuild has assembled from a lockfile.
ASSEMBLED = Runtime(
    python="/opt/conda/bin/python",
    python_options=("-I",),
    shell="bash",
    test_user="12345:12345",
    entrypoint_prefix=("/opt/conda/bin/tini", "--", "/usr/local/bin/imgbuild-exec"),
)


class NamedPackage(BaseModel):
    """A package that the import test tries."""

    name: str
    is_own: bool = False  # it is the project's own, so each of its modules is imported
    version: str | None = None  # of an npm package
    after: tuple[str, ...] = ()  # the modules to import first


class GpuPackage(BaseModel):
    """A package that uses the GPU, which the launcher watches and the load test tries."""

    name: str
    modules: tuple[str, ...]
    required: bool = False
    optional: bool = False
    after: tuple[str, ...] = ()  # the modules to import first
    libraries: tuple[str, ...] = ()
    linked_by: tuple[str, ...] = ()
    links_driver: bool = False
    unserved: str = ""  # the architectures that it has no kernels for
    assembles: bool = False  # it brings an assembler, as Triton does
    site: str | None = None  # its site-packages folder, if that is not the locked one


class Launcher(BaseModel):
    """What the launcher and the smoke tests read inside the image. Only the keys that are set are
    written, and they override those of the stack.json that the image was built with.
    """

    model_config = ConfigDict(extra="allow")

    id: str = ""
    is_cpu: bool = False
    table: dict[str, Any] | None = None  # seal/decision_table.py describes it
    measured: tuple[str, ...] = ()  # the table holds only while these dist-info folders exist
    links_driver: bool = False
    libraries: tuple[str, ...] = ()  # the CUDA libraries that must load by name
    named: tuple[NamedPackage, ...] = ()
    packages: tuple[GpuPackage, ...] = ()
    preloads: dict[str, list[str]] = {}  # for a module, the libraries to load before its import
    features: dict[str, dict[str, str]] = {}  # for each feature to try, its libraries' paths
    excused: tuple[str, ...] = ()  # the features that may fail
    cudnn: str | None = None  # the release that the framework was built with
    ptxas: str | None = None
    locked: dict[str, str] = {}  # the version of each package that the program must find
    python: str | None = None  # the project's Python, if the seal has added the launcher to one
    modules: tuple[str, ...] = ()
    cpu_env: dict[str, str] = {}
    untested: tuple[str, ...] = ()
