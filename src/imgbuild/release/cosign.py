"""Signing and verifying with cosign and a key pair. No public transparency log is told."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from base64 import b64encode
from pathlib import Path

from imgbuild.errors import BadInput, Unavailable
from imgbuild.oci import connection, logins
from imgbuild.oci.registry import Registry
from imgbuild.support import cancel
from imgbuild.support.once import Once
from imgbuild.support.text import keep_secret

_UNSIGNED = re.compile("no (matching )?(signatures|attestations)|none of the attestations", re.I)
_BAD_KEY = re.compile("loading (public )?key|loading verifier|PEM", re.I)
_NEWER_FLAGS = ("--new-bundle-format", "--use-signing-config")
_GET_IT = "Install it: conda-forge and github.com/sigstore/cosign have it."


class Cosign:
    """`key` is whatever cosign's --key takes: a file, env://NAME or a KMS address."""

    def __init__(self, registry: Registry, key: str) -> None:
        self.registry = registry
        if not shutil.which("cosign"):
            raise BadInput("signatures need cosign, which is not on PATH", _GET_IT)
        if "://" not in key and not os.path.isfile(key):
            raise BadInput(f"there is no key file {key}", "`cosign generate-key-pair` makes one.")
        keep_secret(os.environ.get("COSIGN_PASSWORD"))
        self.key = key
        self._public_key = ""
        self._known = Once[bool]()

    def _run(self, *arguments: str, sbom: str = "") -> subprocess.CompletedProcess[str]:
        """Run cosign with this registry's credentials, and no others."""
        host = self.registry.host
        login = logins.find_credentials(host)
        # Docker's config loader refuses an empty user, which is what an identity token has.
        login = login and {"username": "<token>", **login}
        pair = f"{login.get('username', '')}:{login.get('password', '')}"
        entry = {"auth": b64encode(pair.encode()).decode(), **login} if login else {}
        known_as = "https://index.docker.io/v1/" if host == "docker.io" else host
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config.json").write_text(json.dumps({"auths": {known_as: entry}}))
            Path(folder, "sbom.json").write_text(sbom, encoding="utf-8")
            env = {"COSIGN_PASSWORD": "", **os.environ, "DOCKER_CONFIG": folder}
            env["IMGBUILD_PUBLIC_KEY"] = self._public_key
            if bundle := connection.certificates(host):
                env["SSL_CERT_FILE"] = bundle
            predicate = [f"--predicate={folder}/sbom.json"] if sbom else []
            return cancel.run(["cosign", *arguments, *predicate], env, Path.cwd())

    def _knows(self, command: str, flag: str) -> bool:
        """Say whether a command takes a flag.

        The flag is tried, since --help leaves deprecated flags out.
        """
        return self._known(
            (command, flag), lambda: not self._run(command, f"{flag}=false", "--help").returncode
        )

    def _run_on_image(self, command: str, digest: str, *options: str, sbom: str = "") -> str | None:
        """Run cosign on an image, and return its error if it fails."""
        # From cosign 3 on, the defaults need Sigstore's public services.
        options += tuple(f"{flag}=false" for flag in _NEWER_FLAGS if self._knows(command, flag))
        if self.registry.connection.url.startswith("http:"):
            options += ("--allow-http-registry",)
        done = self._run(command, *options, f"{self.registry.name}@{digest}", sbom=sbom)
        return _read_output(done) if done.returncode else None

    def unlock(self) -> "Cosign":
        """Prove that this is a private key and that its password is right."""
        done = self._run("public-key", f"--key={self.key}")
        if done.returncode:
            fix = "Give the private key, with its password in COSIGN_PASSWORD."
            raise BadInput(f"cosign cannot sign with {self.key}: {_read_output(done)}", fix)
        self._public_key = done.stdout
        return self

    def sign(self, digest: str, sbom: str | None) -> None:
        """Sign a digest, and attach its SBOM.

        The signature comes last, so that a signed image has its SBOM. An index has none.
        """
        options = (f"--key={self.key}", "--yes", "--tlog-upload=false")
        attest = (*options, "--type=cyclonedx")
        problem = sbom and self._run_on_image("attest", digest, *attest, sbom=sbom)
        if problem := problem or self._run_on_image("sign", digest, *options):
            fix = "Check the key and the registry, then run again. No tag was moved."
            raise Unavailable(f"cosign could not sign {digest}: {problem}", fix)

    def verifies(self, digest: str) -> bool:
        if self._public_key and not self.registry.digest(f"{digest.replace(':', '-')}.sig"):
            return False  # cosign would read the image, which Harbor can refuse until it is signed
        key = "env://IMGBUILD_PUBLIC_KEY" if self._public_key else self.key
        problem = self._run_on_image("verify", digest, f"--key={key}", "--insecure-ignore-tlog")
        if not problem or _UNSIGNED.search(problem):
            return not problem
        if _BAD_KEY.search(problem):
            fix = "Give the publisher's public key, such as cosign.pub."
            raise BadInput(f"cosign cannot verify with {self.key}: {problem}", fix)
        raise Unavailable(f"cosign could not verify {digest}: {problem}", "Check the registry.")


def _read_output(done: subprocess.CompletedProcess[str]) -> str:
    return " ".join(done.stderr.rpartition("error during command execution:")[2].split())[:400]
