"""`imgbuild init --from IMAGE`, on tiny images."""

import os

import pytest
import yaml

from support.cli import Project, imgbuild
from support.containers import derive, saved
from support.planted import Planted


def test_init_from_an_image_gives_a_row_that_builds_the_same(app, base, python_base, tmp_path):
    pip = "RUN /venv/bin/pip install --cert /ca.pem requests==2.32.3 idna==3.7"
    lines = [f"FROM {python_base}", "RUN python3 -m venv /venv", "COPY ca.pem /", pip]
    lines += ["RUN apt-get install -y hello", "WORKDIR /app", "COPY serve.py .", "USER nobody"]
    lines += ["ENV MODE=fast API_TOKEN=0123456789", 'CMD ["/venv/bin/python", "serve.py"]']
    with open(os.environ.get("SSL_CERT_FILE") or "/etc/ssl/certs/ca-certificates.crt") as bundle:
        app.write(
            {"Dockerfile": "\n".join(lines), "serve.py": "import requests", "ca.pem": bundle.read()}
        )
    row = {"archs": ["cpu"], "tests": ["hello"], "build_args": {}}
    first = app.rows(row).run("build").cell["image"]["tags"][0]
    done = imgbuild("init", "--from", first, cwd=app.folder)
    assert "API_TOKEN" in done.out and "would be about" not in done.out  # it has `apt`
    (written,) = yaml.safe_load((app.folder / "matrix.locked.yaml").read_text())["images"]
    assert "requests==2.32.3" in written["packages"] and "idna==3.7" in written["constraints"]
    assert (written["apt"], written["user"], written["env"]) == (
        ["hello"],
        "nobody",
        {"MODE": "fast"},
    )
    assert (written["command"], written["tests"]) == (["python", "serve.py"], ["hello"])
    second = app.run("build", "-f", "matrix.locked.yaml", f"--base={base}").cell["image"]["id"]
    changes = imgbuild("diff", first, second, "--json").json["packages"]
    assert not [each for each in changes if each["kind"] == "pypi" and each["name"] != "numpy"]


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.long)])
def test_all_is_carried_or_listed_and_no_planted_token_is_written(
    client, base, python_base, tmp_path, seed
):
    planted = Planted(project := Project(tmp_path / "app", env={"IMGBUILD_NETWORK": "host"}), seed)
    files = {"main.py": "print('ready')", ".env.example": "KEY=", "conf/base.yaml": ""}
    project.write(files)
    planted.commit_and_plant({".env": "", "conf/local.yaml": "", "notes.txt": ""})
    lines = ["WORKDIR /usr/src/app", "COPY . .", "COPY .env.example .env"]
    lines += ["RUN mkdir data /srv/models && touch notes.txt /etc/app.ini /usr/local/bin/tool"]
    lines += [f"ENV {planted.names[0]}={planted.token} DB_PASSWORD=hunter2 NVTE_FUSED=1"]
    lines += ["ENV CUDA_MODULE_LOADING=LAZY PATH=/usr/src/app/bin:$PATH UV_LINK_MODE=copy"]
    lines += ['CMD ["python3", "main.py"]', f"HEALTHCHECK CMD true --key {planted.token}"]
    source = derive(
        client, python_base, "\n".join(lines), {k: v.encode() for k, v in files.items()}
    )

    done = imgbuild("init", "--from", source.id, cwd=project.folder, env=planted.env)
    matrix = yaml.safe_load((project.folder / "matrix.yaml").read_text())
    (row,) = matrix["images"]
    assert sorted(row["copy"]) == [".env.example", "conf/base.yaml", "main.py"]
    env = {"NVTE_FUSED": "1", "CUDA_MODULE_LOADING": "LAZY", "PATH": "/usr/src/app/bin"}
    assert row["env"] == env and "healthcheck" not in row
    lost = ("/usr/src/app/data", "/srv/models", "/etc/app.ini", "/usr/local/bin/tool", ".env:")
    for name in (
        *lost,
        "notes.txt",
        "DB_PASSWORD",
        planted.names[0],
        "UV_LINK_MODE",
        "healthcheck",
    ):
        assert name in done.out
    assert done.out.count("not carried over") < 20, done.out

    project.rows({key: value for key, value in row.items() if key != "apt"})
    built = project.run("build", f"--base={base}", env=planted.env)
    planted.assert_in_no_new_file(done.out, done.err, built.out, built.err)
    assert not any(
        planted.token.encode() in each for each in saved(client, built.cell["image"]["id"])
    )
