"""`imgbuild matrix test`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from imgbuild.cli import output
from imgbuild.cli.options import (
    MATRIX,
    Base,
    Device,
    File,
    Json,
    Network,
    Only,
    Platforms,
    Release,
    Verbose,
    running,
)
from imgbuild.errors import BadInput

if TYPE_CHECKING:
    from imgbuild.testing.remote.runner import RemoteRunner

_KUBERNETES = "kubernetes"
_CELLS_ON_A_CLUSTER = 4  # that are tested at once


def test(
    file: File = MATRIX,
    only: Only = None,
    platforms: Platforms = None,
    release: Release = None,
    as_json: Json = False,
    verbose: Verbose = False,
    base: Base = None,
    network: Network = None,
    device: Device = "auto",
    candidate: Annotated[
        bool, typer.Option("--candidate", help="Test the image that was pushed for these files.")
    ] = False,
    image: Annotated[
        str | None, typer.Option(help="Test this image, such as REPOSITORY@sha256:...")
    ] = None,
    on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="RUNNER",
            help="Run the GPU tests on `kubernetes`, or through a command with {image} and "
            "{command}. Can be repeated.",
        ),
    ] = None,
    kube_context: Annotated[str | None, typer.Option(help="The kubeconfig's context.")] = None,
    namespace: Annotated[str | None, typer.Option(help="The namespace for the Jobs.")] = None,
    pod_template: Annotated[
        Path | None, typer.Option(help="A pod whose settings are added to each Job's.")
    ] = None,
) -> None:
    """Run the tests again on built or pushed images, here or on a cluster."""
    from imgbuild.workflow.candidates import with_stored_values
    from imgbuild.workflow.cleanup import removing_leftovers
    from imgbuild.workflow.remote_test import RemoteTester
    from imgbuild.workflow.retest import Retester

    if (kube_context or namespace or pod_template) and _KUBERNETES not in (on or ()):
        raise BadInput("that option is for a cluster", "Add `--on kubernetes`.")
    if on and (device == "cpu" or not (candidate or image)):
        fix = "Add --candidate or --image, and leave `--device cpu` out."
        raise BadInput("--on runs the GPU tests of an image in a registry", fix)
    runners = [_make_runner(each, kube_context, namespace, pod_template) for each in on or ()]
    with running(file, only, platforms, release) as run:
        if image and (candidate or len(run.matrix.cells) > 1):
            fix = "Select it with --only and --platform, without --candidate."
            raise BadInput("--image is for one cell", fix)
        run = with_stored_values(run)
        if runners:
            jobs = _CELLS_ON_A_CLUSTER if on == [_KUBERNETES] else 1
            outcome = run.each(RemoteTester(run, runners, base, image).test, jobs)
        else:
            with removing_leftovers(run):
                outcome = run.each(Retester(run, base, device, network, candidate, image).test)
    output.finish_cells(as_json, outcome)


def _make_runner(
    text: str, context: str | None, namespace: str | None, template: Path | None
) -> "RemoteRunner":
    from imgbuild.testing.remote import command, job, kubectl, kubernetes

    if text != _KUBERNETES:
        return command.CommandRunner(text)
    settings = job.read_template(template) if template else {}
    return kubernetes.KubernetesRunner(kubectl.Kubectl(context, namespace), settings)
