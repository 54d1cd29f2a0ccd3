"""Nothing leaves that should not: no credentials, no ignored file, no file that was not vouched for."""

import hashlib
import json
import os
import shutil
import uuid

import pytest

from imgbuild.support import files
from support import binaries
from support.cli import causes, imgbuild
from support.containers import output, saved
from support.servers import PASSWORD, USER, Index
from support.tokens import TokenService

LOGIN = {"IMGBUILD_REGISTRY_USERNAME": USER, "IMGBUILD_REGISTRY_PASSWORD": PASSWORD}
LIST = ["sh", "-c", "cd /app && find . -mindepth 1 -printf '%m %y %P\\n' | sort"]


@pytest.mark.quick
def test_the_environments_login_goes_to_one_host(project, tmp_path):
    with TokenService(tmp_path) as other:
        name = f"{other.registry.host}/x"
        project.repository = "127.0.0.1:9/ml"
        project.rows({"base": f"{name}:1"})
        env = {**LOGIN, "DOCKER_CONFIG": str(tmp_path), "IMGBUILD_BASE": ""}
        for folder in (tmp_path, project.folder):
            for *command, status in (
                ("audit", f"{name}:1", 3),
                ("pick", name, 3),
                ("run", name, 125),
            ):
                done = imgbuild(*command, cwd=folder, env=env, expect=status)
                assert (
                    not any(other.logins) and f"IMGBUILD_REGISTRY={other.registry.host}" in done.err
                )
        project.run("build", env=env, expect=3)
        assert other.logins and not any(other.logins)

        imgbuild("pick", name, env=env | {"IMGBUILD_REGISTRY": other.registry.host}, expect=None)
        assert other.logins.pop() == f"{USER}:{PASSWORD}"
        project.repository = name
        imgbuild("pick", name, cwd=project.rows({}).folder, env=env, expect=None)
        assert other.logins.pop() == f"{USER}:{PASSWORD}"


@pytest.mark.quick
def test_copy_takes_what_docker_would_with_its_permissions(client, project):
    files = {
        **dict.fromkeys([".env", "a.pem", "sub/b.pem", "data/big", "data/keep", "Notes"], 0o644),
        "private": 0o600,
        "tool": 0o750,
        "sub/shared": 0o664,
    }
    for name, mode in files.items():
        (project.folder / "src" / name).parent.mkdir(exist_ok=True, parents=True)
        (project.folder / "src" / name).write_text(name)
        (project.folder / "src" / name).chmod(mode)
    (project.folder / "src/sub").chmod(0o711)
    project.rows({"copy": {"src": "/app"}})
    (error,) = project.run("build", expect=1).cell["findings"]
    assert error["cause"] == "secret-copied" and "src/.env, src/a.pem" in str(error["evidence"])
    (project.folder / "src/sub/b.pem").write_text("-----BEGIN CERTIFICATE-----")

    rules = (
        "\ufeff# secrets\r\n**/.env\r\n/src/*.pem\r\nsrc/data/\r\n!src/data/keep\r\nsrc/notes\r\n"
    )
    (project.folder / ".dockerignore").write_text(rules)
    cell = project.run("build").cell
    listed = output(client, cell["image"]["id"], LIST).splitlines()
    assert not cell["findings"] and listed == [
        *("600 f private", "644 f Notes", "644 f data/keep", "644 f sub/b.pem"),
        *("664 f sub/shared", "711 d sub", "750 f tool", "755 d data"),
    ]

    (project.folder / "src/.env").write_text("an ignored file is no input")
    assert project.run("build").cell["note"] == "up to date"
    project.run("render")
    assert not list(project.folder.glob("images/**/.env"))
    (project.folder / "src/private").chmod(0o644)
    assert causes(project.run("render", "--check", expect=1).cell) == ["lock-stale"]


@pytest.mark.quick
def test_a_hash_that_the_user_states_binds(project, tmp_path):
    wheel = binaries.wheel(tmp_path, "imgbuild-pinned", "1", {"pinned.py": ""})
    true, false = hashlib.sha256(wheel.read_bytes()).hexdigest(), "0" * 64

    def state(*hashes):
        options = "".join(f" \\\n    --hash=sha256:{digest}" for digest in hashes)
        (project.folder / "r.txt").write_text(f"imgbuild-pinned==1{options}\n")

    with Index(tmp_path) as index:
        project.rows({"requirements": ["r.txt"], "index": index.url})
        state(false)
        assert false in str(project.run("lock", expect=1).cell["findings"])
        state(false, true)
        project.run("lock")
        lock = json.loads((project.folder / "images/torch-2.6.0/lock.json").read_text())
        assert {pin["name"]: pin["sha256"] for pin in lock["pypi"]}["imgbuild-pinned"] == [true]
        state(false)  # the row is the same, and its lockfile is there
        for flags in ([], ["--locked"]):
            assert causes(project.run("build", *flags, expect=1).cell) == ["python-dependency"]
        state("not-hex")
        assert "r.txt, line 2" in project.run("lock", expect=2).json["error"]


@pytest.mark.quick
def test_no_step_leaves_a_login_or_a_token(client, project, tmp_path):
    """The wheel is built from a lock that another machine made, so the build has to fetch it."""
    wheel = binaries.wheel(tmp_path, "six", "0.1", {"six.py": f"OURS = True  # {uuid.uuid4()}"})
    token = f"token-{uuid.uuid4().hex}"
    with Index(tmp_path, PASSWORD) as index:
        index.token = token
        url = index.url.replace("/simple", "/${TOKEN}/simple").replace(PASSWORD, "${PASSWORD}")
        project.env |= {"TOKEN": token, "PASSWORD": PASSWORD}
        settings = f"[tool.uv.sources]\nsix = {{index = 'a'}}\n[[tool.uv.index]]\nname = 'a'\nurl = '{url}'"
        project.write(
            {"pyproject.toml": f"[project]\ndependencies = ['six']\n{settings}\nexplicit = true"}
        )
        project.rows({"requirements": ["pyproject.toml"]}).run("lock")
        shutil.rmtree(f"{os.environ['IMGBUILD_CACHE']}/wheels/{files.sha256(wheel)}")
        image = project.run("build").cell["image"]["id"]
        assert output(client, image, ["python", "-c", "import six; print(six.OURS)"]) == "True\n"
        places = [*saved(client, image), str(client.api.history(image)).encode()]
        places += [path.read_bytes() for path in project.folder.rglob("*") if path.is_file()]
        assert not any(secret.encode() in place for secret in (token, PASSWORD) for place in places)

        line = "echo x$PIP_EXTRA_INDEX_URL | base64 > /etc/settings"
        done = project.rows({"index": url, "run": [line]}).run("build", expect=1)
    assert causes(done.cell) == ["secret-copied"] and "in /etc/settings" in done.out
