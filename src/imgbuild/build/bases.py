"""Finding a base for a platform, and seeing that the engine can run it."""

import hashlib
from contextlib import suppress

from imgbuild.engine import transfer
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.errors import BadInput, Halt, Unavailable
from imgbuild.model import Platform
from imgbuild.oci.image import entry_for
from imgbuild.oci.logins import split_name
from imgbuild.oci.registry import Registry
from imgbuild.support.once import Once
from imgbuild.support.text import clean

_FOREIGN = "imgbuild.invalid/base"


class Bases:
    """Each base is looked up once, so that every cell of a run builds on the same one."""

    def __init__(self, *, refresh: bool = False) -> None:
        self._refresh = refresh
        self._once = Once[EngineImage]()

    def image(self, engine: Engine, name: str, platform: Platform) -> EngineImage:
        image = self._once((name, platform), lambda: self._find(engine, name, platform))
        if image.platform != platform:
            fix = (
                f"Name one that has {platform}, or tag such an image as {_beside(name, platform)}."
            )
            raise BadInput(f"{name} is for {image.platform}, and the image is for {platform}", fix)
        return image

    def _find(self, engine: Engine, name: str, platform: Platform) -> EngineImage:
        """A name holds one platform in an engine, so another's is kept under a name of ours."""
        ours = (
            f"{_FOREIGN}:{hashlib.sha256(name.encode()).hexdigest()[:12]}-{platform.architecture}"
        )
        names = (name, _beside(name, platform), ours)
        here, *_ = local = [transfer.whole(engine, each, platform) for each in names]
        for image in () if self._refresh else local:
            if image and image.platform == platform:
                return image
        if platform == engine.platform:
            return transfer.pull(engine, name, platform)
        with suppress(Unavailable):  # the engine may know a mirror that we do not
            if digest := _digest_for(name, platform):
                image = transfer.pull(engine, f"{Registry(name).name}@{digest}", platform)
                engine.tag(image.id, *ours.split(":"))
                return image
        is_anothers = here and here.platform != platform
        return here if here and is_anothers else transfer.pull(engine, name, platform)


def _beside(name: str, platform: Platform) -> str:
    name = name.partition("@")[0]
    return f"{name}{'' if ':' in name.rpartition('/')[2] else ':latest'}-{platform.architecture}"


def _digest_for(name: str, platform: Platform) -> str | None:
    manifest = Registry(name).manifest(split_name(name)[2] or "latest")
    entry = entry_for(platform, manifest.data.get("manifests", [])) if manifest else None
    return entry["digest"] if entry else None


def check_runs(containers: Containers, base: EngineImage) -> None:
    if containers.is_emulated and (done := containers.run(base.id, ["true"])).status != 0:
        engine, said = containers.engine, " ".join(clean(done.err or done.out).split())[-200:]
        raise Halt(
            f"the engine is {engine.platform}, and cannot run {base.platform}: {said}",
            "Let it emulate that with `docker run --privileged --rm tonistiigi/binfmt --install "
            f"{base.platform.architecture}`, or leave it out with `--platform {engine.platform}`.",
        )
