"""Planning the tests of a sealed image, from its manifest and its row. Nothing is run here."""

import shlex
from collections.abc import Collection, Iterator
from dataclasses import replace

from imgbuild import frameworks
from imgbuild.manifest import Manifest
from imgbuild.model import Cell, Script, TestResult
from imgbuild.model.runtime import Runtime
from imgbuild.testing import python_test
from imgbuild.testing.runner import Gpu, TestCommand
from imgbuild.testing.start_plan import plan_start

_AUTO = {"IMGBUILD_DEVICE": "auto"}
# JAX and TensorFlow would take most of a GPU's memory, which other jobs may be using.
_GROW_MEMORY = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
_NVIDIA_SMI = (
    *("nvidia-smi", "--query-gpu=uuid,name,compute_cap,driver_version"),
    "--format=csv,noheader",
)
# These compile a kernel with the image's own tools, whichever Python starts them.
_COMPILER_TESTS = ("torch-compile", "triton", "nvcc", "ptxas", "compile")
# Starts the smoke tests on any Python. Those that take a process of their own find their code too.
_SMOKE = """import os, sys
sys.path[0] = home = "/opt/imgbuild/python"
os.environ["PYTHONPATH"] = ":".join(filter(None, [os.environ.get("PYTHONPATH"), home]))
from imgbuild_guest.__main__ import main
sys.exit(main("smoke", *sys.argv[1:]))"""


def plan_cpu_tests(sealed: Manifest, cell: Cell, slowdown: int = 1) -> list[TestCommand]:
    """Return the commands that run with no GPU. `cell` has the image's own start settings."""
    runtime = sealed.runtime
    commands = [
        *_plan_smoke_tests(runtime),
        *_plan_python_tests(sealed, slowdown),
        *filter(None, [plan_start(runtime, cell, slowdown)]),
        *map(_plan_script, cell.config.tests),
    ]
    return [_add_launcher(runtime, command) for command in commands]


def plan_gpu_listing(sealed: Manifest) -> TestCommand:
    """Return the command that lists a container's GPUs.

    An image with no Python has no launcher, but NVIDIA's container toolkit gives it nvidia-smi.
    """
    argv = ("/usr/local/bin/imgbuild-doctor", "--json") if sealed.runtime.python else _NVIDIA_SMI
    env = _AUTO | ({} if sealed.runtime.python else {"NVIDIA_DRIVER_CAPABILITIES": "utility"})
    command = TestCommand(kind="list-gpus", argv=argv, title=argv[0], env=env, needs_gpu=True)
    return _add_launcher(sealed.runtime, command)


def plan_gpu_tests(sealed: Manifest, cell: Cell, gpu: Gpu) -> list[TestCommand]:
    """Return the commands that test one GPU: the features, `gpu_tests`, and then the start."""
    runtime, commands = sealed.runtime, list(map(_plan_script, cell.config.gpu_tests))
    if runtime.python:
        smoke = _plan_program_smoke(runtime, ()) if runtime.program_python else _plan_smoke(runtime)
        commands.insert(0, replace(smoke, kind="smoke", env={**smoke.env, **_GROW_MEMORY}))
    if start := plan_start(runtime, cell):
        commands.append(replace(start, watcher=()))
    env = {"IMGBUILD_DEVICE": "gpu"} | ({"CUDA_VISIBLE_DEVICES": gpu.item} if gpu.item else {})
    return [
        _add_launcher(runtime, replace(each, env={**each.env, **env}, needs_gpu=True, gpu=gpu))
        for each in commands
    ]


def select_commands(
    commands: list[TestCommand], tests: Collection[TestResult]
) -> list[TestCommand] | None:
    """Return the commands that repeat these tests, or None if only the whole plan does."""
    kinds = {test.kind for test in tests}
    if not kinds <= {"import", "start", "script"} or any(test.device == "gpu" for test in tests):
        return None
    scripts = {test.name for test in tests if test.kind == "script"}
    wanted = {"imports" if kind == "import" else kind for kind in kinds} - {"script"}
    return [
        each
        for each in commands
        if each.kind in wanted or (each.kind == "script" and each.title in scripts)
    ]


def _add_launcher(runtime: Runtime, command: TestCommand) -> TestCommand:
    if command.kind == "start":  # it has the image's whole entrypoint
        return command
    return replace(command, argv=(*runtime.entrypoint_prefix, *command.argv))


def _plan_smoke_tests(runtime: Runtime) -> Iterator[TestCommand]:
    if runtime.python:
        yield _plan_smoke(runtime)
    if runtime.program_python:
        yield _plan_program_smoke(runtime, _COMPILER_TESTS)


def _plan_smoke(runtime: Runtime) -> TestCommand:
    """Plan the smoke tests on imgbuild's Python, as the test user if the image promises one."""
    argv = ("/usr/local/bin/imgbuild-smoke", "--json")
    env = _AUTO | ({} if runtime.test_user else runtime.variables)
    return TestCommand(kind="smoke", argv=argv, title=argv[0], env=env, user=runtime.test_user)


def _plan_program_smoke(runtime: Runtime, skipped: Collection[str]) -> TestCommand:
    """Plan the smoke tests on the program's Python, as the image's own user."""
    python = str(runtime.program_python)
    return TestCommand(
        kind="program-smoke",
        argv=(python, "-c", _SMOKE, "--json", *(f"--skip={name}" for name in skipped)),
        title=f"imgbuild-smoke on {python}",
        env=_AUTO | runtime.variables,
    )


def _plan_python_tests(sealed: Manifest, slowdown: int) -> Iterator[TestCommand]:
    runtime, launcher = sealed.runtime, sealed.launcher
    if launcher.locked:
        python = runtime.program_python or "python"
        module = "".join(frameworks.ALL[sealed.framework].modules[:1])
        argv = python_test.make_command(python, launcher.locked, module)
        yield TestCommand(kind="locked-packages", argv=argv, title=python, env=runtime.variables)
    if launcher.named and runtime.python:
        env = _AUTO | {"IMGBUILD_SLOWDOWN": str(slowdown)} | runtime.variables
        env |= {"IMGBUILD_PYTHON": runtime.program_python} if runtime.program_python else {}
        argv = (runtime.python, *runtime.python_options, "-m", "imgbuild_guest.imports")
        yield TestCommand(kind="imports", argv=argv, title=" ".join(argv), env=env)


def _plan_script(script: Script) -> TestCommand:
    argv = ("/bin/sh", "-ec", script) if isinstance(script, str) else script
    title = script if isinstance(script, str) else shlex.join(script)
    return TestCommand(kind="script", argv=argv, title=title, env=_AUTO, has_network=True)
