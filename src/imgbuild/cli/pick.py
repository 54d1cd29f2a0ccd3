"""`imgbuild pick`."""

from typing import Annotated

import typer
from rich.text import Text

from imgbuild.cli import output
from imgbuild.cli.options import Driver, Gpus, Json, driver_version
from imgbuild.reference.cards import parse_arch
from imgbuild.report import terminal
from imgbuild.support.text import clean, listing


def pick(
    repository: Annotated[str, typer.Argument(help="Such as registry.example.com/team/ml.")],
    gpus: Gpus = None,
    driver: Driver = None,
    verify: Annotated[
        str | None, typer.Option(metavar="KEY", help="Only tags that this public key verifies.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the published tags that serve this host, or a named GPU and driver. Pulls no layer."""
    from imgbuild.diagnose.host import local_gpus
    from imgbuild.engine.containers import SHM_SIZE
    from imgbuild.oci.registry import Registry
    from imgbuild.release.cosign import Cosign
    from imgbuild.release.pick import UNSIGNED, choices

    driver = driver_version(driver)
    if gpus:
        archs = [parse_arch(name) for name in gpus]
    else:
        host = local_gpus()
        archs = [gpu.arch or parse_arch(gpu.name) for gpu in host.gpus]
        driver = driver or host.driver
    registry = Registry(repository)
    cosign = Cosign(registry, verify) if verify is not None else None
    found = choices(registry, list(dict.fromkeys(archs)), driver, cosign)
    run = f"docker run --rm -it --shm-size={SHM_SIZE} {'--gpus all ' if archs else ''}"
    # A tag can move after it has been verified; a digest cannot.
    names = {
        c.tag: f"{registry.name}:{c.tag}" + (f"@{c.digest}" if c.digest else "") for c in found
    }
    tags = [
        {
            "tag": c.tag,
            "verdict": c.verdict,
            "min_driver": c.min_driver,
            "image": names[c.tag],
            "run": run + names[c.tag],
            "digest": c.digest,
        }
        for c in found
        if not c.refusal
    ]
    rejected = [{"tag": c.tag, "reason": c.refusal} for c in found if c.refusal]
    rows = (
        [str(tag[key] or "") for key in ("tag", "verdict", "min_driver", "run")] for tag in tags
    )
    text = terminal.table(["tag", "verdict", "oldest driver", "run it with"], rows)
    if not archs:
        text.append("\nThis host has no GPU, so every tag runs on the CPU. Name one with --gpu.\n")
    if not tags and any(c.refusal == UNSIGNED for c in found):
        text = Text(clean(f"No tag that serves this host is signed with {verify}.\n"))
        text.append("Check that this is the publisher's key, and that they publish with --sign.\n")
    elif not tags:
        text = Text(f"No tag serves {listing(archs)}; each would run on the CPU.\n")
        text.append("".join(clean(f"  {each['tag']}: {each['reason']}\n") for each in rejected))
        text.append("Update the driver, or ask for this GPU to be added to the matrix's `archs`.\n")
    output.finish(as_json, text, ok=bool(tags), tags=tags, rejected=rejected)
