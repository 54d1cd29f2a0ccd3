"""Finding a base image for a platform, and checking that the engine can run it."""

import hashlib
from contextlib import suppress
from functools import partial

from imgbuild.engine import transfer
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.errors import BadInput, Halt, Unavailable
from imgbuild.model import Platform
from imgbuild.oci.connection import Denied
from imgbuild.oci.description import entry_for
from imgbuild.oci.logins import split_name
from imgbuild.oci.registry import Registry
from imgbuild.support.once import Once
from imgbuild.support.text import clean

_FOREIGN = "imgbuild.invalid/base"


class Bases:
    """Each base is looked up once, so that every cell of a run builds on the same one."""

    def __init__(
        self, *, refresh: bool = False, follow: bool = False, must_check: bool = False
    ) -> None:
        """Prepare to fetch bases.

        `refresh` pulls every base again, and `follow` pulls those that came from a registry.

        With `must_check`, a registry that cannot be asked for a newer base is an error.
        """
        self._refresh, self._follow, self._must_check = refresh, follow, must_check
        self._once = Once[EngineImage]()
        self.unchecked = set[str]()  # the bases whose registries could not be asked

    def image(
        self, engine: Engine, name: str, platform: Platform, *, follow: bool = False
    ) -> EngineImage:
        find = partial(self._find_or_pull, engine, name, platform, follow or self._follow)
        image = self._once((name, platform), find)
        if image.platform != platform:
            tag = _name_with_platform(name, platform)
            fix = f"Name one that has {platform}, or tag such an image as {tag}."
            raise BadInput(f"{name} is for {image.platform}, and the image is for {platform}", fix)
        return image

    def _find_or_pull(
        self, engine: Engine, name: str, platform: Platform, follow: bool
    ) -> EngineImage:
        """Return the engine's copy of a base, or pull it.

        A tag names one platform in an engine, so another platform's image gets a tag of
        imgbuild's.
        """
        foreign_name = (
            f"{_FOREIGN}:{hashlib.sha256(name.encode()).hexdigest()[:12]}-{platform.architecture}"
        )
        names = (name, _name_with_platform(name, platform), foreign_name)
        local_image, *_ = local = [
            transfer.inspect_and_repair(engine, each, platform) for each in names
        ]
        for image in () if self._refresh else local:
            if image and image.platform == platform:
                if follow and self._is_from_its_registry(engine, name, image):
                    break
                return image
        if platform == engine.platform:
            return transfer.pull(engine, name, platform)
        with suppress(Unavailable):  # the engine may know a mirror that we do not
            if digest := _find_platform_digest(name, platform):
                image = transfer.pull(engine, f"{Registry(name).name}@{digest}", platform)
                engine.tag(image.id, *foreign_name.split(":"))
                return image
        is_anothers = local_image and local_image.platform != platform
        return local_image if local_image and is_anothers else transfer.pull(engine, name, platform)

    def _is_from_its_registry(self, engine: Engine, name: str, image: EngineImage) -> bool:
        """Say whether a pull may renew a base. A base that was built here must not be replaced."""
        digests = {each.partition("@")[2] for each in image.digests}
        if "@" in name or not digests or image.is_built_here:
            return False
        registry = Registry(name)
        try:
            return any(map(registry.digest, digests))
        except Unavailable as error:
            # Docker Hub denies a name that it does not have, such as that of a base built here.
            is_unknown_name = isinstance(error, Denied) and registry.host == "docker.io"
            mirrored = (engine.registry_has(f"{registry.name}@{digest}") for digest in digests)
            if not is_unknown_name and any(mirrored):  # the engine knows a mirror that we do not
                return True
            if self._must_check and not is_unknown_name:
                message = f"{name} cannot be checked for a newer image: {error.message}"
                fix = "To build on the engine's copy as it is, leave --skip-published out."
                raise Unavailable(message, f"{error.fix} {fix}") from error
        self.unchecked.add(name)
        return False


def _name_with_platform(name: str, platform: Platform) -> str:
    name = name.partition("@")[0]
    return f"{name}{'' if ':' in name.rpartition('/')[2] else ':latest'}-{platform.architecture}"


def _find_platform_digest(name: str, platform: Platform) -> str | None:
    manifest = Registry(name).manifest(split_name(name)[2] or "latest")
    entry = entry_for(platform, manifest.data.get("manifests", [])) if manifest else None
    return entry["digest"] if entry else None


def require_emulation(containers: Containers, base: EngineImage) -> None:
    """Refuse an engine that cannot emulate the image's platform."""
    done = containers.run(base.id, ["true"]) if containers.is_emulated else None
    if done and done.status != 0 and "executable file" not in done.err:  # it may have no `true`
        engine, error_text = containers.engine, " ".join(clean(done.err or done.out).split())[-200:]
        raise Halt(
            f"the engine is {engine.platform}, and cannot run {base.platform}: {error_text}",
            "Add emulation with `docker run --privileged --rm tonistiigi/binfmt --install "
            f"{base.platform.architecture}`, or leave it out with `--platform {engine.platform}`.",
        )
