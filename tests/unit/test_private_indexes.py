"""A private index that uv can use works for imgbuild's own downloads too."""

import shutil
import ssl
import subprocess

import pytest

from support import binaries
from support.servers import PASSWORD, USER, Index, certify

NO_BUNDLE = dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE"), "")
KEYRING = f"""#!/bin/sh
case "$*" in
"get 127.0.0.1:"*" --mode creds") echo {USER}; echo {PASSWORD} ;;
"get 127.0.0.1:"*" {USER}") echo {PASSWORD} ;;
*) exit 1 ;;
esac
"""


@pytest.fixture
def private(tmp_path):
    """A folder with a wheel that `check` downloads and reads."""
    (folder := tmp_path / "private").mkdir()
    binaries.wheel(folder, "acme", "1", {"acme/__init__.py": ""})
    return folder


def lock(world, url, for_uv="", for_index="", expect=0, **env):
    pyproject = f"""[project]\nname = "app"\nversion = "1"\ndependencies = ["acme"]
[tool.uv]\n{for_uv}\n[[tool.uv.index]]\nname = "acme"\nurl = "{url}"\n{for_index}\n"""
    project = world.project.write({"pyproject.toml": pyproject})
    return project.rows({"requirements": ["pyproject.toml"]}).run("lock", env=env, expect=expect)


@pytest.mark.parametrize(
    ("for_uv", "for_index", "env"),
    [
        ('keyring-provider = "subprocess"', "", {"UV_INDEX_ACME_USERNAME": USER}),
        ("", 'authenticate = "always"', {"UV_KEYRING_PROVIDER": "subprocess"}),
        ("", "", {"PIP_KEYRING_PROVIDER": "subprocess", "UV_INDEX_ACME_USERNAME": USER}),
    ],
)
def test_a_login_from_the_keyring(world, private, tmp_path, for_uv, for_index, env):
    (tmp_path / "keyring").write_text(KEYRING)
    (tmp_path / "keyring").chmod(0o755)
    path = f"{tmp_path}:{shutil.which('sh').rpartition('/')[0]}"
    with Index(private, PASSWORD) as index:
        url = index.url.replace(f"{USER}:{PASSWORD}@", "")
        done = lock(world, url, for_uv, for_index, PATH=path, **env)
    assert world.project.locked()["acme"] == "1"
    assert PASSWORD not in str([done, world.project.rendered()])


def test_a_refused_login_gets_advice_about_logins(world, private):
    with Index(private, PASSWORD) as index:
        done = lock(world, index.url.replace(f"{USER}:{PASSWORD}@", ""), expect=3)
    assert "keyring" in done.json["error"]


@pytest.mark.parametrize("way", ["none", "system", "project", "uv", "pip", "other host"])
def test_an_authority_of_ones_own(world, private, tmp_path, way):
    tls = certify(tmp_path / "tls", is_leaf=True)
    system = shutil.copytree(ssl.get_default_verify_paths().capath, tmp_path / "system")
    hashed = subprocess.check_output(
        ["openssl", "x509", "-hash", "-noout", "-in", tls[1]], text=True
    )
    shutil.copy(tls[1], system / f"{hashed.strip()}.0")
    env = {
        # OpenSSL looks for the system's certificates there.
        "system": {"SSL_CERT_DIR": str(system)},
        "uv": {"UV_INSECURE_HOST": "127.0.0.1"},
        "other host": {"UV_INSECURE_HOST": "127.0.0.1:9 example.com"},
    }.get(way, {})
    with Index(private, tls=tls) as index:
        env |= {"PIP_TRUSTED_HOST": f"127.0.0.1:{index.server_port}"} if way == "pip" else {}
        for_uv = 'allow-insecure-host = ["127.0.0.1"]' if way == "project" else ""
        is_refused = way in ("none", "other host")
        env = NO_BUNDLE | {"UV_HTTP_RETRIES": "0"} | env
        done = lock(world, index.url, for_uv, expect=3 if is_refused else 0, **env)
    assert "certificate" in done.json["error"] if is_refused else "acme" in world.project.locked()


def test_an_index_with_no_dates_may_be_spared_the_cut_off(world, private):
    """The tests' indexes give no upload dates, as Nexus and Artifactory may not."""
    others = "torch = false, numpy = false, pip = false, setuptools = false"
    cut_off = f'exclude-newer = "2024-01-01T00:00:00Z"\nexclude-newer-package = {{{others}}}'
    with Index(private) as index:
        lock(world, index.url, cut_off, expect=1)
        lock(world, index.url, cut_off, "exclude-newer = false")
    assert world.project.locked()["acme"] == "1"


def test_an_index_that_answers_403_for_what_it_lacks(world, private):
    with Index(private) as index:
        index.if_absent = 403
        assert "ignore-error-codes" in lock(world, index.url, expect=3).json["error"]
        lock(world, index.url, for_index="ignore-error-codes = [403]")
    assert {"acme", "torch"} <= world.project.locked().keys()


@pytest.mark.parametrize("text", ["index-url = https://u:hunter22@a.invalid", "[global]\nno value"])
def test_settings_of_pips_that_cannot_be_read_are_not_ignored(world, tmp_path, text):
    (tmp_path / "pip.conf").write_text(text)
    done = world.project.rows({}).run(
        "lock", env={"PIP_CONFIG_FILE": f"{tmp_path}/pip.conf"}, expect=2
    )
    assert "pip.conf cannot be read: line" in done.err and "hunter22" not in str(done)
    assert not world.index.asked
