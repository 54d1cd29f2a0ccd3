"""What is refused, or kept out of generated files, before any engine is needed."""

import base64
import io
import json
import subprocess
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imgbuild.render.vendor.steps import leaks
from support import binaries
from support.cli import NO_ENGINE, OFFLINE, Project, causes
from support.servers import PASSWORD, USER, Index

ROW = {"framework": "cuda", "version": "12.4", "archs": ["T4"]}
TOKEN = "tok3n-0f-the-index"
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\n" + "b3BlbnNzaC1rZXkt" * 4


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project", defaults=dict(ROW), env=dict(NO_ENGINE))


@given(
    st.text(min_size=6, max_size=90).filter(lambda text: len(text.strip()) >= 6),
    st.binary(max_size=70),
    st.binary(max_size=4),
    st.sampled_from([bytes, base64.b64encode, base64.encodebytes, base64.urlsafe_b64encode, quote]),
)
def test_a_secret_is_found_in_each_encoding_at_any_place(secret, before, after, encode):
    data = encode(before + secret.encode() + after)
    scanner = leaks.Scanner({secret: "TOKEN"})
    assert scanner.in_bytes(data.encode() if isinstance(data, str) else data) == "TOKEN"
    assert scanner.in_bytes(b"") is None


def test_a_secret_is_found_across_two_reads():
    data = io.BytesIO(bytes(leaks._CHUNK - 5) + TOKEN.encode())
    assert leaks.Scanner({TOKEN: "TOKEN"}).in_stream(data) == "TOKEN"


@pytest.mark.parametrize(
    "address", ["{home}/${{ENTITLEMENT}}/simple", "{home}/simple?t=${{ENTITLEMENT}}"]
)
def test_a_variable_in_an_address_is_written_nowhere(project, tmp_path, address):
    wheel = binaries.wheel(tmp_path, "direct", "1", {"direct.py": ""})
    binaries.wheel(tmp_path, "private", "1", {"private.py": ""})
    with Index(tmp_path) as index:
        index.token, home = TOKEN, index.url.removesuffix("/simple")
        lines = [f"--extra-index-url {address.format(home=home)}", "private"]
        lines += [f"direct @ {home}/files/{wheel.name}?t=${{ENTITLEMENT}}"]
        project.write({"r.txt": "\n".join(lines)}).rows({"requirements": ["r.txt"]})
        done = project.run("render", "--verbose", env={"ENTITLEMENT": TOKEN})
        project.run("render", "--check", env={"ENTITLEMENT": "another-long-token"})
    assert {"private", "direct"} <= project.locked().keys() and TOKEN not in done.out + done.err
    assert not any(TOKEN.encode() in data for data in project.rendered().values())


@pytest.mark.parametrize(
    ("files", "row", "env"),
    [
        (
            {"r.txt": f"-i http://{USER}:{PASSWORD}@127.0.0.1:9/simple"},
            {"requirements": ["r.txt"]},
            {},
        ),
        ({}, {"index": f"http://{USER}:{PASSWORD}@127.0.0.1:9/simple", "version": "12.4"}, {}),
        ({"notes": PASSWORD}, {}, {"UV_INDEX": f"http://{USER}:{PASSWORD}@127.0.0.1:9/simple"}),
        ({"notes": base64.b64encode(PASSWORD.encode())}, {"secrets": ["KEY"]}, {"KEY": PASSWORD}),
        ({"notes": PASSWORD}, {}, {"IMGBUILD_REGISTRY_PASSWORD": PASSWORD}),
    ],
)
def test_a_known_secret_is_not_copied_even_if_git_tracks_it(project, files, row, env):
    binaries.commit(project.write(files).rows({"copy": ["."], **row}).folder)
    done = project.run("check", expect=1, env=OFFLINE | env)
    assert causes(done.cell) == ["secret-copied"] and PASSWORD not in done.out + done.err


def test_a_password_that_is_a_word_does_not_refuse_every_file_with_that_word(project):
    project.write({"app.py": "password = input()"}).rows({"copy": ["."]})
    assert project.run("check", env={"UV_INDEX": "http://me:password@127.0.0.1:9/"}).json["ok"]


def test_a_secret_is_not_written_to_a_dockerfile(project):
    project.rows({"secrets": ["KEY"], "env": {"KEY": PASSWORD}})
    assert (
        "KEY would be written to Dockerfile"
        in project.run("render", expect=1, env={"KEY": PASSWORD}).out
    )
    assert not project.rendered()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "A=1"),
        ("conf/.env.production.local", "A=1"),
        ("deploy", KEY),
        ("account.json", json.dumps({"private_key": KEY})),
        ("requirements-dev.txt", "-i https://me:hunter22@example.com/simple"),
    ],
)
def test_a_file_that_looks_like_a_secret_needs_to_be_chosen(project, name, text):
    innocent = {".env.example": "A=", "ca.pem": "-----BEGIN CERTIFICATE-----", ".dockerignore": "x"}
    project.write({".gitignore": name, name: text, **innocent}).rows({"copy": ["."]})
    binaries.commit(project.folder)
    (finding,) = project.run("check", expect=1).cell["findings"]
    assert (finding["cause"], finding["evidence"]) == ("secret-copied", [name])
    project.rows({"copy": {".": "/app", name: "/run/"}}).run("check")
    subprocess.run(["git", "add", "--force", name], cwd=project.folder, check=True)
    project.rows({"copy": ["."]}).run("check")


def test_a_setup_py_gets_none_of_the_hosts_variables(project, tmp_path):
    seen = tmp_path / "seen.json"
    spy = f"import json, os\njson.dump(dict(os.environ), open({str(seen)!r}, 'w'))\n"
    folder = binaries.package_folder(tmp_path / "stranger", "stranger")
    (folder / "setup.py").write_text(spy + (folder / "setup.py").read_text())
    binaries.commit(folder)
    with Index(tmp_path, PASSWORD) as index:
        env = {"AWS_SECRET_ACCESS_KEY": TOKEN, "GITHUB_TOKEN": TOKEN, "UV_INDEX": index.url}
        project.rows({"packages": [f"git+file://{folder}"], "build_env": {"WITH": "1"}})
        project.run("check", env=env)
    assert TOKEN not in seen.read_text() and PASSWORD not in seen.read_text()
    assert json.loads(seen.read_text())["WITH"] == "1"
