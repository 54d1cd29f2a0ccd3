"""The builder behind the engine's own API: Docker's classic one, or Podman's."""

import re
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from imgbuild.build import remote_cache
from imgbuild.build.backend import Entries, Request, ran_out_of_space, scratch_name, timeout_error
from imgbuild.build.events import (
    BuildError,
    Created,
    Listener,
    Output,
    StepStarted,
    strip_punctuation,
)
from imgbuild.engine.build import BuildRefused, start_build
from imgbuild.engine.client import Engine, EngineImage, make_disk_full_error, stream_error
from imgbuild.errors import BadInput, Unavailable
from imgbuild.model import Platform
from imgbuild.render import archive, host
from imgbuild.render.plan import Step
from imgbuild.spec import dockerfile
from imgbuild.support.text import clean

_INSTRUCTION = re.compile(r"(?:\[[0-9/]+\] )?(?:Step|STEP) [0-9]+/[0-9]+ ?: (.*)")
_NOTE = re.compile(r" ?-?--> (.*)|Removing intermediate .*")
_CONTEXT_IN_MEMORY = 4 << 20


class Classic:
    name = "classic"

    def __init__(self, owner: str) -> None:
        self.owner = owner

    @contextmanager
    def build(self, engine: Engine, request: Request, listen: Listener) -> Iterator[EngineImage]:
        fix = "Install Docker's buildx plugin, and leave --builder out."
        if request.secrets:
            raise BadInput("the classic builder would leave `secrets` in the image's history", fix)
        request = _name_parents(request)
        arguments = {**request.arguments, **{key: each.id for key, each in request.images.items()}}
        arguments |= {host.SETTINGS_ARGUMENT: request.settings} if request.settings else {}

        def on_instruction(text: str) -> Step | None:
            if step := request.step_in(text):
                listen(StepStarted(step))
            return step

        options = {"network": request.network, "use_cache": request.use_cache}
        options |= {"file": request.file, "target": request.target}
        caches = remote_cache.pull_cache_images(engine, request)
        entries, platform = request.entries, request.platform
        image = _run_build(
            engine,
            platform,
            entries,
            listen,
            on_instruction,
            arguments=arguments,
            cache_from=caches,
            **options,
        )
        with scratch_name(engine, self.owner) as name:
            engine.tag(image.id, *name.split(":"))
            yield replace(image, tags=(name,))
            # The image is the builder's cache of its last step. Removing its name would delete it,
            # and moving the name does not.
            parents = [*request.images.values(), *request.bases]
            if request.kind != "side" and parents:
                engine.tag(parents[0].id, *name.split(":"))


def _name_parents(request: Request) -> Request:
    """Put each parent's real name in place of the Dockerfile's, which this builder cannot map."""
    if not request.parents:
        return request

    def rename(text: str) -> str:
        for name, image in request.parents.items():
            text = re.sub(rf"(?<![\w./-]){re.escape(name)}(?![\w.:@-])", image.tags[0], text)
        return text

    entry = request.entries[request.file]
    text = entry.decode() if isinstance(entry, bytes) else dockerfile.read_text(entry.path)
    return replace(
        request,
        entries={**request.entries, request.file: rename(text).encode()},
        arguments={key: rename(value) for key, value in request.arguments.items()},
    )


def _run_build(
    engine: Engine,
    platform: Platform,
    entries: Entries,
    listen: Listener,
    on_instruction: Callable[[str], Step | None],
    **options: Any,
) -> EngineImage:
    with tempfile.SpooledTemporaryFile(_CONTEXT_IN_MEMORY) as tar:
        archive.write_tar(entries, tar)
        tar.seek(0)
        try:
            with start_build(
                engine, tar, timeout_error, platform, archive.EPOCH, **options
            ) as events:
                image_id = _read_events(events, listen, on_instruction)
        except BuildRefused as refusal:
            raise BuildError(str(refusal), []) from refusal
    if not image_id:
        raise engine.stopped_error()
    if not (image := engine.image(image_id, platform)):
        raise Unavailable("an image was removed as it was built", "Run again.")
    return image


def _read_events(
    events: Iterator[dict[str, Any]], listen: Listener, on_instruction: Callable[[str], Step | None]
) -> str | None:
    image, step, partial = None, None, ""
    is_new = False  # a step from the cache is another folder's to prune
    tail: deque[str] = deque(maxlen=200)
    begun: list[tuple[str, deque[str], Step | None]] = [("", tail, None)]
    for event in events:
        error = stream_error(event)
        text = partial + event.get("stream", "") + ("\n" if error else "")
        *lines, partial = re.split("[\r\n]", text)
        for line in filter(str.strip, map(clean, lines)):
            listen(Output(line))
            if instruction := _INSTRUCTION.fullmatch(line):
                tail = deque(maxlen=200)
                image = None  # an earlier stage's ID is not the result
                is_new, step = not instruction[1].startswith("FROM"), on_instruction(instruction[1])
                begun.append((instruction[1], tail, step))
            elif not (note := _NOTE.fullmatch(line)):
                tail.append(line)
            elif (note[1] or "").startswith("Using cache"):
                is_new = False
            elif is_new and re.fullmatch("[0-9a-f]{12}", note[1] or ""):
                listen(Created(note[1]))
        if error:
            listen(Output(error))
            # Podman may begin the next stage before it says which instruction failed.
            named = (
                e
                for e in reversed(begun[1:])
                if strip_punctuation(f"STEP {e[0]}") in strip_punctuation(error)
            )
            shown, tail, step = next(named, begun[-1])
            if ran_out_of_space(error, *tail):
                raise make_disk_full_error()
            if "layer not known" in error:
                raise Unavailable("an image was removed while the builder read it", "Run again.")
            raise BuildError(error, list(tail), step, instruction=shown)
        if isinstance(event.get("aux"), dict):
            image = event["aux"].get("ID", image)
    return image
