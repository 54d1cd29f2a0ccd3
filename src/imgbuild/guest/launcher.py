"""Makes the decision for this process, applies it, and passes it on to children. Writes no file."""

import json
import os
import threading
from contextlib import suppress
from typing import List, Optional

from . import driver, pools
from .decide import Decision, Json, decide, in_cpu_image, message

MANIFEST = driver.HOME + "/manifest.json"
_STACK = driver.HERE + "/stack.json"
_NULL_DRIVER = driver.NULL_FOLDER + "/libcuda.so.1"
_MEMORY, _TOLD = "IMGBUILD_DECISION", "IMGBUILD_TOLD"
_VISIBLE, _ORDER = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"
_DRIVER_FAULTS = ("fabric-manager-missing", "driver-broken", "driver-crashed", "driver-hung")
_GPU_FIXES = {
    "no-driver": "Start the container with `--gpus all`, or set IMGBUILD_DEVICE=auto.",
    "gpus-hidden": "Unset it, or set IMGBUILD_DEVICE=auto.",
}
_imported: Json = {}  # where this process found the framework


def facts() -> Json:
    """Return what the build knew of this image, with what sealing added."""
    found: Json = {}
    with open(_STACK, encoding="utf-8") as file:
        found.update(json.load(file))
    if os.path.exists(MANIFEST):
        with open(MANIFEST, encoding="utf-8") as file:
            manifest = json.load(file)
        found.update(manifest["launcher"], feature_states=manifest.get("features", {}))
    return found


def say(text: str) -> None:
    with suppress(OSError):  # standard error may be closed
        os.write(2, "imgbuild: {}\n".format(" ".join(text.split())).encode(errors="replace"))


def _refuse(text: str) -> None:
    say(text)
    pools.stop_owner()
    if threading.current_thread() is not threading.main_thread():
        os._exit(1)  # SystemExit would end this thread only, and quietly
    raise SystemExit(1)


def mode() -> str:
    value = os.environ.get("IMGBUILD_DEVICE", "").strip().lower() or "auto"
    if value not in ("auto", "gpu", "cpu"):
        _refuse(f"IMGBUILD_DEVICE={value} is not understood. Set it to auto, gpu or cpu.")
    return value


def _question(wanted: str, foreign: Optional[str]) -> List[Optional[str]]:
    return [wanted, os.environ.get(_VISIBLE), os.environ.get(_ORDER), foreign]


def _inherited(question: List[Optional[str]]) -> Optional[Decision]:
    """Return a parent's decision, if it answers the same question.

    Otherwise its effects are undone.
    """
    text = os.environ.pop(_MEMORY, "")
    with suppress(
        ValueError, TypeError, KeyError, AttributeError
    ):  # a garbled value counts as no decision
        memory = json.loads(text)
        if memory["question"] == question:
            decision = Decision(*memory["decision"])
            os.environ[_MEMORY] = text
            return decision
        changed = memory["changed"]
        if _ORDER in changed and changed[_VISIBLE][1] != os.environ.get(_VISIBLE):
            del changed[_ORDER]  # the program has chosen its GPUs, by the numbers that we gave
        for name, (before, after) in changed.items():
            if os.environ.get(name) == after:
                del os.environ[name]
                os.environ.update({} if before is None else {name: before})
    return None


def fresh_decision(known: Json, foreign: Optional[str] = None) -> Decision:
    wanted = mode()
    _inherited([])
    if known.get("is_cpu"):
        return in_cpu_image(wanted, lambda: driver.probe(os.environ, say))
    # After `pip install` of another version, the sealed verdicts are about something else.
    unchanged = all(map(os.path.exists, known.get("measured", ())))
    table = known.get("table") if unchanged else None
    visible = os.environ.get(_VISIBLE)
    return decide(wanted, visible, table, lambda: driver.probe(os.environ, say), foreign)


def settle(known: Json, foreign: Optional[str] = None) -> Decision:
    """Decide, tell the user if there is anything to tell, and set the environment to match."""
    wanted = mode()
    decision = _inherited(_question(wanted, foreign))
    if decision:
        return decision
    decision = fresh_decision(known, foreign)
    if wanted == "gpu" and decision.device != "gpu":
        fix = decision.fix or _GPU_FIXES[decision.case]
        _refuse(f"IMGBUILD_DEVICE is gpu, but {decision.reason}. {fix}")
    if decision.fix:
        say(message(decision))
    changes = {} if decision.visible is None else {_VISIBLE: decision.visible}
    if decision.by_bus:
        changes[_ORDER] = "PCI_BUS_ID"
    if decision.device == "cpu":
        changes.update(known["cpu_env"])
        # Python loads the null driver itself; other programs can only be pointed at it.
        if known["language"] != "python" or decision.case in _DRIVER_FAULTS:
            path = filter(None, [driver.NULL_FOLDER, os.environ.get("LD_LIBRARY_PATH")])
            changes["LD_LIBRARY_PATH"] = ":".join(path)
    changed = {name: (os.environ.get(name), value) for name, value in changes.items()}
    os.environ.update(changes)
    memory = {"question": _question(wanted, foreign), "changed": changed, "decision": decision}
    os.environ[_MEMORY] = json.dumps(memory)
    return decision


def load_null_driver() -> None:
    """Load a null libcuda in place of the driver.

    Hiding the GPUs does not stop a framework from calling the driver.
    """
    if os.path.exists(_NULL_DRIVER):
        import ctypes

        ctypes.CDLL(_NULL_DRIVER, os.RTLD_GLOBAL | os.RTLD_NODELETE)


def preload(paths: List[str]) -> None:
    """Load CUDA's libraries for a framework that does not look in NVIDIA's wheels by itself."""
    import ctypes

    for _ in paths:  # a library may need one that comes later in the list
        failed = []
        for path in paths:
            try:
                ctypes.CDLL(path)
            except OSError:
                failed.append(path)
        paths = failed


def _foreign(known: Json, origin: Optional[str]) -> Optional[str]:
    """Return the folder of a framework that is imported from anywhere but where it was measured."""
    roots = tuple(os.path.realpath(os.path.dirname(f)) + "/" for f in known.get("measured", ()))
    if origin and roots and not os.path.realpath(origin).startswith(roots):
        return os.path.dirname(origin)
    return None


def _warn_of(package: Json, decision: Decision) -> None:
    """Say that a package lacks kernels for a GPU in use, unless a parent process has said so."""
    told = os.environ.get(_TOLD, "").split()
    unserved = package["unserved"].split()
    gpus = [gpu for gpu in decision.gpus if not gpu.get("refusal") and gpu["arch"] in unserved]
    if gpus and package["name"] not in told:
        os.environ[_TOLD] = " ".join([*told, package["name"]])
        say(
            "{} has no kernels for {name} ({arch}), so its GPU operations will fail there. Use an "
            "image built for this GPU; `imgbuild pick` lists those of a repository.".format(
                package["name"], **gpus[0]
            )
        )


def before_import(module: str, origin: Optional[str]) -> None:
    try:
        known = facts()
        packages = [each for each in known.get("packages", ()) if module in each["modules"]]
        if module in known.get("modules", [module]):
            _imported["foreign"] = _foreign(known, origin)
        decision = settle(known, _imported.get("foreign"))
        links_driver = any(each.get("links_driver") for each in (known, *packages))
        if decision.device == "cpu" and (decision.case != "no-driver" or links_driver):
            load_null_driver()
        if decision.device == "gpu":
            preload(driver.list_mounted_libraries())
        if decision.device == "gpu" and not _imported.get("foreign"):
            preload(known.get("preloads", {}).get(module, []))
        for package in packages:
            _warn_of(package, decision)
    except Exception as error:  # the launcher's own fault must not break the user's program
        text = f"the launcher failed ({error!r}). `imgbuild-doctor` may say more."
        (_refuse if mode() == "gpu" else say)(text)
