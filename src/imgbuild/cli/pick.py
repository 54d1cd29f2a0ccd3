"""`imgbuild pick`."""

import os
from typing import Annotated

import typer
from rich.text import Text

from imgbuild.cli import output
from imgbuild.cli.options import Driver, Gpus, Json, connect, driver_version
from imgbuild.model import Platform
from imgbuild.reference.cards import parse_arch
from imgbuild.report import terminal
from imgbuild.spec.fleet import infer_platform
from imgbuild.spec.values import parse_platform_name
from imgbuild.support.text import clean, listing


def pick(
    repository: Annotated[
        str, typer.Argument(help="A repository, such as registry.example.com/team/ml.")
    ],
    gpus: Gpus = None,
    driver: Driver = None,
    platform: Annotated[
        str | None,
        typer.Option(
            help="The host's platform. By default this host's, or the platform that the GPU "
            "implies."
        ),
    ] = None,
    verify: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="List only the tags that this public key verifies."),
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Read old releases too. Docker Hub counts each as a pull.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List the published tags that support this host, or a named GPU and driver. Pulls no layer."""
    from imgbuild.diagnose.host import CDI_ONLY, add_engine, local_gpus
    from imgbuild.engine.containers import CDI_DEVICE, SHM_SIZE
    from imgbuild.oci.registry import Registry
    from imgbuild.release.cosign import Cosign
    from imgbuild.release.pick import UNSIGNED, list_choices

    driver = driver_version(driver)
    gpu_option = "--gpus all"
    if gpus:
        archs, implied = [parse_arch(name) for name in gpus], max(map(infer_platform, gpus))
    else:
        implied = Platform.of(os.uname().machine)
        host = local_gpus()
        archs = [gpu.arch or parse_arch(gpu.name) for gpu in host.gpus]
        driver = driver or host.driver
        if archs and not add_engine(host, connect) and host.toolkit == CDI_ONLY:
            gpu_option = f"--device {CDI_DEVICE}"
    registry = Registry(repository)
    cosign = Cosign(registry, verify) if verify is not None else None
    hosts = parse_platform_name(platform) if platform else implied
    listed = list_choices(registry, hosts, list(dict.fromkeys(archs)), driver, cosign, every=every)
    found = listed.choices
    run = f"docker run --rm -it --shm-size={SHM_SIZE} "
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
            "run": run + (f"{gpu_option} " if archs and not c.is_cpu else "") + names[c.tag],
            "digest": c.digest,
            "cpu": c.is_cpu,
        }
        for c in found
        if not c.refusal
    ]
    rejected = [{"tag": c.tag, "reason": c.refusal} for c in found if c.refusal]
    rows = (
        [c.tag, "CPU image" if c.is_cpu else c.verdict or "", c.min_driver or "", str(tag["run"])]
        for c, tag in zip((c for c in found if not c.refusal), tags, strict=True)
    )
    text = (
        terminal.table(["tag", "verdict", "oldest driver", "run it with"], rows) if tags else Text()
    )
    is_served = any(not (archs and tag["cpu"]) for tag in tags)
    if is_served and not archs:
        text.append("\nThis host has no GPU, so every tag runs on the CPU. Name one with --gpu.\n")
    elif not is_served and any(c.refusal == UNSIGNED for c in found):
        text.append(clean(f"No tag that supports this host is signed with {verify}.\n"))
        text.append("Check that this is the publisher's key, and that they publish with --sign.\n")
    elif not is_served:
        starts = any(c.starts and not c.is_cpu for c in found)
        text.append(f"No tag supports {listing(archs or ['the CPU'])} on {hosts}.\n")
        text.append("".join(clean(f"  {each['tag']}: {each['reason']}\n") for each in rejected))
        text.append(
            "Update the driver, or ask for this GPU to be added to the matrix's `archs`.\n"
            if starts
            else "Ask for this host to be added to the matrix's `archs` and `platforms`.\n"
        )
    if listed.unread:
        text.append(f"\n{listed.unread} older tags were not read. --all reads them.\n")
    content = {"platform": hosts, "tags": tags, "rejected": rejected, "unread": listed.unread}
    output.finish(as_json, text, ok=is_served, error=None, **content)
