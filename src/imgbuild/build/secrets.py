"""The values of a row's `secrets`."""

from imgbuild.errors import BadInput
from imgbuild.model import Cell, Secret
from imgbuild.spec import dockerfile
from imgbuild.support import secrets
from imgbuild.support.text import keep_secret


def read_secrets(cell: Cell) -> dict[str, str]:
    """Read the secrets that the user's own steps may see, by their ids.

    As with Docker, a Dockerfile may go without a secret unless a mount says `required`.
    """
    config, values = cell.config, {}
    for secret in map(Secret.parse, config.secrets if config.run or config.dockerfile else ()):
        if value := secrets.read(secret, cell.requirements.project.folder):
            keep_secret(value)
            values[secret.id] = value
        elif config.run or secret.id in _required_ids(cell):
            if secret.file:
                message = f"{cell.id} needs the secret in {secret.file}, which is missing or empty"
                raise BadInput(message, "Write that file, or take it out of `secrets`.")
            fix = "Export it, or take it out of `secrets`."
            raise BadInput(f"{cell.id} needs the secret {secret.variable}, which is not set", fix)
    return values


def _required_ids(cell: Cell) -> set[str]:
    text = dockerfile.read_text(cell.requirements.project.folder / str(cell.config.dockerfile))
    every = dockerfile.parse_stages(text, dict(cell.config.build_args))
    return {name for stage in every for name in stage.required_secrets}
