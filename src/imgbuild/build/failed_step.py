"""Building, and after a failed step keeping the image from before that step, for debugging."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from imgbuild.build.backend import Backend, Request
from imgbuild.build.events import BuildError, Listener, strip_punctuation
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.errors import ImgbuildError
from imgbuild.render.plan import INPUTS, list_last_names
from imgbuild.spec import dockerfile
from imgbuild.spec.dockerfile import Instruction


@contextmanager
def build_keeping_last_state(
    backend: Backend, engine: Engine, request: Request, listen: Listener, keep_as: str
) -> Iterator[EngineImage]:
    """Run the builder.

    If a step fails, the error gets a command that opens a shell just before it.
    """
    with ExitStack() as stack:
        try:
            image = stack.enter_context(backend.build(engine, request, listen))
        except BuildError as error:
            with suppress(ImgbuildError):  # the step's own failure is what to report
                error.shell = _build_up_to_failure(backend, engine, request, error, keep_as)
            raise
        yield image


def _build_up_to_failure(
    backend: Backend, engine: Engine, request: Request, error: BuildError, name: str
) -> str | None:
    """Build the Dockerfile up to the failed step, from the builder's cache.

    That image has no secret.
    """
    entry = request.entries[request.file]
    text = entry.decode() if isinstance(entry, bytes) else dockerfile.read_text(entry.path)
    instructions = list(dockerfile.parse_instructions(text))
    failed = next((each for each in instructions if _is_failed_instruction(each, error)), None)
    if not failed or failed.name != "RUN":
        return None
    before = instructions[: instructions.index(failed)]
    start = max(number for number, each in enumerate(before) if each.name == "FROM")
    lines = re.split("\r?\n", text)[: failed.first]
    # A step sees its stage's arguments as variables, and a container would not.
    arguments = (word for each in before[start:] if each.name == "ARG" for word in each.words)
    lines += ('ENV {0}="${0}"'.format(word.partition("=")[0]) for word in arguments)
    inputs = error.step.inputs if error.step else ()
    lines += (
        f"COPY {p} {INPUTS}/{n}" for p, n in zip(inputs, list_last_names(inputs), strict=True)
    )
    entries = {
        **request.entries,
        request.file: "\n".join([*lines, "LABEL imgbuild.failed=1\n"]).encode(),
    }
    shorter = replace(request, entries=entries, target=None, use_cache=True)
    with backend.build(engine, shorter, lambda _: None) as image:
        engine.tag(image.id, *name.split(":"))
    network = f"--network={request.network} " if request.network else ""
    has_bash = request.kind != "own" or "/opt/conda/bin" in image.env.get("PATH", "")
    return f"imgbuild run {network}--entrypoint={'bash' if has_bash else 'sh'} {name}"


def _is_failed_instruction(instruction: Instruction, error: BuildError) -> bool:
    if error.line:
        return instruction.first < error.line <= instruction.end
    return (
        strip_punctuation(instruction.name + instruction.text).lower()
        == strip_punctuation(error.instruction).lower()
    )
