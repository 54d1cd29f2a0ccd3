"""imgbuild-exec, imgbuild-doctor and imgbuild-smoke."""

import argparse
import json
import os
import signal
import sys
from typing import List

from . import driver, launcher


def execute(command: List[str]) -> int:
    launcher.settle(launcher.facts())
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        launcher.say(f"cannot run {command[0]}: {error.strerror}. Check its name and PATH.")
        return 127 if isinstance(error, FileNotFoundError) else 126


def doctor(as_json: bool) -> int:
    known, mode = launcher.facts(), launcher.mode()
    decision = launcher.fresh_decision(known)
    ok = mode != "gpu" or decision.device == "gpu"
    features = known.get("feature_states", {})
    if as_json:
        host = {"device_node": driver.has_device_node(), "driver": driver.read_version()}
        about = dict(decision._asdict(), schema=1, ok=ok, mode=mode, features=features, **host)
        print(json.dumps(about))
        return int(not ok)
    served = known.get("table", {}).get("supports", ())
    print("image     {}".format(known.get("id", known["framework"] + " (not sealed)")))
    print(
        "supports  {}".format(
            ", ".join(served) or ("the CPU" if known.get("is_cpu") else "unknown")
        )
    )
    for name, feature in (item for item in features.items() if item[1]["status"] != "ok"):
        print("feature   {} is {status}: {detail}".format(name, **feature))
    print(f"mode      {mode}")
    for gpu in decision.gpus:
        state = gpu["refusal"]["reason"] if gpu.get("refusal") else "is used"
        print("GPU {item:<5} {name} ({arch}) {}".format(state, **gpu))
    print("choice    {} ({})".format(decision.device if ok else "refuse to run", decision.case))
    print(f"why       {decision.reason}")
    if decision.fix:
        print(f"fix       {decision.fix}")
    return int(not ok)


def main(command: str, *arguments: str) -> int:
    if command == "exec":
        return execute(list(arguments))
    about = {"doctor": "Explain the choice of GPU or CPU.", "smoke": "Run the smoke tests."}
    parser = argparse.ArgumentParser(prog=f"imgbuild-{command}", description=about[command])
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    if command == "doctor":
        return doctor(parser.parse_args(arguments).json)
    parser.add_argument("--skip", action="append", default=[], help="leave out a test of the tools")
    parser.add_argument(
        "--jobs", action="store_true", help="run the GPU features' jobs on a CPU too"
    )
    options = parser.parse_args(arguments)
    from .smoke import runner

    return runner.main(options.json, options.skip, options.jobs)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
