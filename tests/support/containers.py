"""Running commands in built images."""

import io
import tarfile
from contextlib import contextmanager

from testcontainers.core.container import DockerContainer

from imgbuild.scan.readers import unpacked
from support.cli import Done


@contextmanager
def shell(image, driver):
    """A container with its entrypoint bypassed, as a stranger on a read-only root.

    Yields a function that runs a script in it; `gpus` or `fault` put the stand-in driver in reach.
    """
    container = DockerContainer(image, command=["-c", "sleep 3000"]).with_volume_mapping(
        str(driver), "/standin"
    )
    container.with_kwargs(entrypoint="bash", user="12345", network_mode="none", read_only=True)

    container.with_tmpfs_mount("/tmp")

    def run(script, gpus=None, fault=None, **env):
        if gpus is not None or fault:
            env |= {"LD_LIBRARY_PATH": "/standin", "STANDIN_GPUS": gpus or ""}
            env |= {"STANDIN_FAULT": fault} if fault else {}
        wrapped = container.get_wrapped_container()
        status, (out, err) = wrapped.exec_run(["bash", "-c", script], environment=env, demux=True)
        return Done(status, (out or b"").decode().strip(), (err or b"").decode())

    with container:
        yield run


def output(client, image, command=None, **options):
    """Read after the exit: docker-py's `run` follows the log, and can miss a quick program's."""
    container = client.containers.run(image, command, detach=True, network_mode="none", **options)
    try:
        assert container.wait()["StatusCode"] == 0, container.logs().decode()
        return container.logs(stderr=False).decode()
    finally:
        container.remove(force=True)


def said(done):
    return [line for line in done.err.splitlines() if line.startswith("imgbuild:")]


def derive(client, parent, instructions, files=None):
    """Build an image as someone who does not use imgbuild would."""
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name, data in {
            "Dockerfile": f"FROM {parent}\n{instructions}\n".encode(),
            **(files or {}),
        }.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    context.seek(0)
    return client.images.build(
        fileobj=context, custom_context=True, network_mode="host", rm=True, forcerm=True
    )[0]


def saved(client, image):
    """Every file of `docker save`, with packed layers unpacked."""
    with tarfile.open(fileobj=io.BytesIO(b"".join(client.api.get_image(image)))) as archive:
        return [unpacked(archive.extractfile(each)).read() for each in archive if each.isreg()]
