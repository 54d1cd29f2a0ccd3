"""`init` writes no value that came from the host, or from a file that git ignores."""

import base64

import pytest
import yaml

from imgbuild.support import text
from imgbuild.support.credentials import has_credentials_in_address, looks_random, looks_secret
from support.cli import OFFLINE, Project, imgbuild
from support.planted import Planted

COMPOSE = """x-shared: &shared
  env_file: [service.env]
services:
  app:
    <<: *shared
    image: me/app:${{{0}:-latest}}
    environment: ["{4}=${{{4}}}"]
    build:
      context: .
      labels: {{built-by: "${{{1}}}"}}
      args:
        {0}: ${{{0}}}
        PART: "before-${1}"
        NEEDED: ${{{2}:?set it}}
        WITH_DEFAULT: ${{{3}:-plain}}
        {4}:
        {5}:
        PLACE: ${{HOME}}/cache
        AUTHOR: a team
"""
BAKE = """variable "{0}" {{ default = "plain" }}
target "default" {{
  dockerfile = "worker/Dockerfile"
  args = {{ A = {0} }}
  secret = ["id=netrc,src=secret.txt"]
}}
"""
IGNORED = {
    **dict.fromkeys((".env", "service.env", "deploy/.env", "secret.txt"), ""),
    "compose.override.yaml": "services: {app: {build: {context: ., args: {A: {token}}}}}",
    "docker-bake.override.hcl": 'target "default" { args = { A = "{token}" } }',
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_no_planted_token_is_written_through_compose_or_bake(tmp_path, seed):
    planted = Planted(project := Project(tmp_path / "app"), seed)
    compose = COMPOSE.format(*planted.names)
    project.write(dict.fromkeys(("Dockerfile", "worker/Dockerfile"), "FROM python:3.11"))
    project.write({"compose.yaml": compose, "docker-bake.hcl": BAKE.format(*planted.names)})
    project.write({"deploy/compose.yaml": compose.replace("context: .", "context: ..")})
    planted.commit_and_plant(IGNORED)
    done = imgbuild("init", cwd=project.folder, env=OFFLINE | planted.env)
    planted.assert_in_no_new_file(done.out, done.err)
    rows = yaml.safe_load((project.folder / "matrix.yaml").read_text())["images"]
    assert sorted(sorted(row["build_args"].items()) for row in rows) == [
        [("A", "plain")],
        [("AUTHOR", "a team"), ("WITH_DEFAULT", "plain")],
    ]
    assert (
        f"NEEDED of app in compose.yaml, which comes from the host's {planted.names[2]}" in done.out
    )


@pytest.mark.slow
def test_a_value_in_a_tracked_env_file_is_the_projects_own(tmp_path):
    planted = Planted(project := Project(tmp_path / "app"), 0)
    compose = "services: {app: {build: {context: ., args: {CUDA: '${CUDA}'}}}}"
    project.write({"Dockerfile": "FROM a", "compose.yaml": compose, ".env": "CUDA=12.6"})
    planted.commit_and_plant({"other.env": ""})
    imgbuild("init", cwd=project.folder, env=OFFLINE | {"CUDA": planted.token})
    assert 'CUDA: "12.6"' in (project.folder / "matrix.yaml").read_text()


def test_copy_takes_no_file_that_git_ignores(world):
    planted = Planted(project := world.project, 0)
    project.write({"requirements.txt": "torch==9.9", "app/main.py": "", "conf/base.yaml": ""})
    planted.commit_and_plant({".env": "", "conf/local.yaml": ""})
    done = imgbuild("init", "--arch=T4", cwd=project.folder, env=project.env, expect=None)
    (row,) = yaml.safe_load((project.folder / "matrix.yaml").read_text())["images"]
    assert sorted(row["copy"]) == [".gitignore", "app", "conf/base.yaml", "requirements.txt"]
    assert ".env and conf/local.yaml" in done.out


@pytest.mark.parametrize(
    ("address", "has_credentials"),
    [
        ("https://0123456789abcdef0123@git.example.com/r.git", True),
        ("https://s3cr3ttoken123@git.example.com/r.git", True),
        ("https://ghp_a1B2c3D4e5F6g7H8:x-oauth-basic@github.com/r.git", True),
        ("https://user:pw@git.example.com/r.git", True),
        ("https://oauth2:${TOKEN}@git.example.com/r.git", False),
        ("https://first.lastname@bitbucket.org/team/r.git", False),
        ("https://my-organisation@dev.azure.com/my-organisation/p/_git/r", False),
        ("https://git@git.example.com/r.git", False),
        ("ssh://a-long-user-name@git.example.com/r.git", False),
    ],
)
def test_which_addresses_have_credentials(address, has_credentials):
    assert has_credentials_in_address(f"\turl = {address}\n") == has_credentials


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        *(("DB_PASSWORD", "hunter2", True), ("GITHUB_PAT", "abcdefgh", True)),
        *(("apiKey", "abcdefgh", True), ("DATABASE", "postgres://app:pw@db/app", True)),
        *(("HF", "hf_0123456789abcdef", True), ("X", "kJ8sd7Hq2mZp0XvB41", True)),
        *(("AUTHOR", "a team", False), ("TOKENIZER", "bert-base-uncased", False)),
        *(("MAX_TOKENS", "512", False), ("USE_AUTH", "true", False)),
        *(("PASSWORD_FILE", "/run/secrets/db", False), ("MODEL", "AutoModelForCausalLM", False)),
    ],
)
def test_which_variables_look_secret(name, value, is_secret):
    assert (looks_secret(name, value) or looks_random(value)) == is_secret


@pytest.mark.parametrize("before", ["", "a", "user:"])
def test_a_secret_is_hidden_in_base64_even_where_that_is_wrapped(before, monkeypatch):
    monkeypatch.setattr(text, "_secrets", set())
    monkeypatch.setattr(text, "_encoded_pieces", set())
    secret = "-".join(f"part{number}" for number in range(20)) + "/+"
    text.keep_secret(secret)
    lines = base64.encodebytes(f"{before}{secret}\n".encode()).decode().split()
    assert [text.clean(f"got {line}") for line in lines] == ["got ***"] * 3
    assert text.clean(f"?key={secret[:-2]}%2F%2B and ordinarywords") == "?key=*** and ordinarywords"
