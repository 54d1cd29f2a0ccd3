"""Asks the driver about its GPUs: probe.py OWNER_PID. A process apart, since a driver can crash."""

import ctypes
import os
import sys
import time

_MAJOR, _MINOR = 75, 76  # CUdevice_attribute
_SLOW, _LINGER = 1, 120  # seconds


def ask() -> "dict[str, object]":
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        absent = str(error).startswith("libcuda.so.1: cannot open shared object file: No such")
        return {"state": "absent"} if absent else {"state": "broken", "detail": str(error)}

    def number(function: str, *arguments: int) -> int:
        value = ctypes.c_int()
        status = getattr(cuda, function)(ctypes.byref(value), *arguments)
        if status:
            raise RuntimeError(f"{function} returned error {status}")
        return value.value

    def text(function: str, device: int) -> str:
        value = ctypes.create_string_buffer(256)
        getattr(cuda, function, lambda *_: None)(value, len(value), device)
        return value.value.decode(errors="replace")

    def describe(device: int) -> "dict[str, str]":
        major, minor = (number("cuDeviceGetAttribute", key, device) for key in (_MAJOR, _MINOR))
        return {
            "name": text("cuDeviceGetName", device),
            "arch": f"sm_{major}{minor}",
            "bus": text("cuDeviceGetPCIBusId", device).lower(),
        }

    try:
        status = cuda.cuInit(0)
        if status:
            detail = f"cuInit returned error {status}"
            return {"state": "broken", "status": status, "detail": detail}
        gpus = [describe(number("cuDeviceGet", n)) for n in range(number("cuDeviceGetCount"))]
        return {"state": "ready", "level": number("cuDriverGetVersion"), "gpus": gpus}
    except (RuntimeError, AttributeError) as error:
        return {"state": "broken", "detail": str(error)}


def _answer(pipe: int, owner: str) -> None:
    """Report the GPUs to the owner.

    A slow driver stops when its last client exits, so stay until the framework is one too.
    """
    os.dup2(2, 1)
    started = time.monotonic()
    found = ask()
    ready = time.monotonic()
    os.write(pipe, ascii(found).encode())  # a Python literal: importing json would double the time
    os.close(pipe)
    if found["state"] == "ready" and ready - started > _SLOW:
        while os.path.exists(f"/proc/{owner}") and time.monotonic() - ready < _LINGER:
            time.sleep(0.2)


def main(owner: str) -> None:
    """Probe the driver. A grandchild asks, so that the owner is left with no child to wait for."""
    reader, writer = os.pipe()
    asking = os.fork()
    if not asking:
        _answer(writer, owner)
        return
    os.close(writer)
    with open(reader) as pipe:
        answer = pipe.read()
    if not answer:
        status = os.waitpid(asking, 0)[1]
        how = f"signal {status & 127}" if status & 127 else f"status {status >> 8}"
        answer = ascii({"state": "crashed", "detail": how})
    print(answer)


if __name__ == "__main__":
    main(sys.argv[1])
