"""`imgbuild run`: finding the image to start.

For a repository with no `latest`, the best tag is picked.
"""

from collections.abc import Callable
from contextlib import suppress

from imgbuild.diagnose.host import local_gpus
from imgbuild.engine import transfer
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.errors import BadInput, Unavailable
from imgbuild.model import AMD64, Platform
from imgbuild.oci.logins import split_name
from imgbuild.oci.registry import Registry
from imgbuild.reference.cards import parse_arch
from imgbuild.release import pick, tags


def find_image_to_run(
    engine: Engine, name: str, platform: Platform | None, say: Callable[[str], object]
) -> tuple[str, EngineImage]:
    if image := engine.image(name, platform):
        with suppress(Unavailable):  # an image runs though it lacks a blob
            image = transfer.inspect_and_repair(engine, name, platform) or image
        return name, image
    if tags.has_registry(name) and not split_name(name)[2]:
        with suppress(Unavailable):  # the engine may reach a registry that we cannot
            if not Registry(name).digest("latest"):
                name = f"{name}:{_pick_best_tag(Registry(name), platform or engine.platform, say)}"
                return find_image_to_run(engine, name, platform, say)
    say(f"pulling {name}")
    if not platform and engine.platform != AMD64:
        with suppress(Unavailable):  # then it may have an image to emulate
            return name, transfer.pull(engine, name, engine.platform)
    return name, transfer.pull(engine, name, platform or AMD64)


def _pick_best_tag(registry: Registry, platform: Platform, say: Callable[[str], object]) -> str:
    host = local_gpus()
    archs = list(dict.fromkeys(gpu.arch or parse_arch(gpu.name) for gpu in host.gpus))
    choices = pick.list_choices(registry, platform, archs, host.driver, None).choices
    if not (best := pick.choose_best(choices, has_gpus=bool(archs))):
        fix = f"Name a tag to run it under emulation, with `--platform {AMD64}`."
        raise BadInput(f"{registry.name} has no image for {platform}", fix)
    serves = archs and not best.refusal and not best.is_cpu
    why = "it supports this host's GPUs" if serves else "no tag supports this host's GPUs"
    say(f"picked {best.tag}, since {why if archs else 'this host has no GPU'}")
    return best.tag
