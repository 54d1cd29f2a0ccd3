"""Reading buildx's output, and telling BuildKit's own failures from a step's."""

import base64
import json
import re

import pytest

from imgbuild.build.buildx import ProgressParser

ID, DIGEST = "k3x0w9q1zr5t7v2m8n4b6c1d0", "sha256:" + "ab" * 32


def lost(error):
    follower = ProgressParser(lambda _: None)
    for line in ("#1 [image 1/1] RUN x", "#1 0.1 failed to solve: not found", f"ERROR: {error}"):
        follower.read(line)
    return follower.lost_cache


@pytest.mark.parametrize(
    "start", ["failed to build: failed to solve:", "failed to solve: rpc error: code = X desc ="]
)
@pytest.mark.parametrize(
    "error",
    [
        "not found",
        "Internal: not found",
        "failed to load cache: not found",
        f"failed to get dead record {ID}: not found",
        f"failed to prepare {ID} as {ID}: parent snapshot {DIGEST} does not exist: not found",
        f"failed to read dockerfile: snapshot {ID} does not exist: not found",
        f"content digest {DIGEST}: not found",
        f'lease "{ID}": not found',
    ],
)
def test_a_lost_record_is_buildkits_own_failure(start, error):
    assert lost(f"{start} {error}")


@pytest.mark.parametrize(
    "error",
    [
        'process "echo failed to solve: not found" did not complete successfully: exit code: 1',
        'process "a failed to load cache: not found" did not complete successfully: exit code: 1',
        f'failed to compute cache key: failed to calculate checksum of ref {ID}: "/a": not found',
        "base:1: failed to resolve source metadata for example.invalid/base:1: not found",
        "secret user-TOKEN: not found",
        "failed to load cache: no space left on device",
    ],
)
def test_a_failed_step_or_a_missing_input_is_not(error):
    assert not lost(f"failed to build: failed to solve: {error}")


@pytest.mark.parametrize("is_early_version", [False, True])
def test_the_lines_of_steps_that_run_at_once_stay_apart(is_early_version):
    def vertex(name, **more):
        return {"digest": name, "name": name, "started": "2026-01-01T00:00:00.123456789Z", **more}

    def log(name, text):
        data = base64.b64encode(text.encode()).decode()
        return {"vertex": name, "data": data, "timestamp": "2026-01-01T00:00:01Z"}

    ended = {"completed": "2026-01-01T00:00:02Z"}
    follower = ProgressParser(lambda _: None, step_in=str.upper)
    for status in (
        {"vertexes": [vertex("a"), vertex("b")], "logs": [log("a", "no such ")]},
        {"logs": [log("b", "fine\n"), log("a", "file")]},
        {"vertexes": [vertex("b", **ended, error="context canceled")]},
        {"vertexes": [vertex("a", **ended, error="exit code: 1")]},
    ):
        text = json.dumps(status)
        if is_early_version:
            text = re.sub(r'"\w+":', lambda key: key[0].title(), json.dumps(status, indent=2))
        for line in text.splitlines():
            follower.read(line)
    assert (follower.failure().step, follower.failure().tail) == ("A", ["no such file"])
