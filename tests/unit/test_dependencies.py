"""Dependency files as teams keep them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imgbuild import frameworks
from imgbuild.errors import BadInput
from imgbuild.lock.row_hash import row_hash
from imgbuild.spec.expand import load
from imgbuild.spec.project import environment, requirements
from imgbuild.spec.project.stated import Stated
from support import binaries
from support.cli import OFFLINE, Project, causes
from support.servers import PASSWORD

ROW = {"framework": "torch", "version": "2.6.0", "archs": [75]}
PYPROJECT = """
[project]
name = "app"
version = "1"
requires-python = ">=3.12"
dependencies = ["torch>=2", "lib", "colorama; sys_platform == 'win32'"]
optional-dependencies = {train = ["peft"], All = ["app[train]", "own"], other = ["no"]}
[dependency-groups]
lint = ["ruff"]
dev = [{include-group = "lint"}, "pytest"]
[tool.uv]
override-dependencies = ["numpy<2"]
index = [{name = "cu", url = "https://example.com/whl/cu126", explicit = true}]
[tool.uv.sources]
torch = [{index = "cpu", marker = "sys_platform == 'darwin'"}, {index = "cu"}]
lib = {git = "https://example.com/lib.git", tag = "v1", subdirectory = "python"}
own = {path = "own", editable = true}
"""
ENVIRONMENT = """
name: app
channels: [pytorch, nvidia, defaults]
dependencies:
  - python=3.10.4
  - pytorch::pytorch=2.6.0=py3.10_cuda12.4_cudnn9_0
  - pytorch-cuda=12.4
  - torchvision
  - libgcc-ng=11.2.0=h1234567_1
  - ffmpeg >= 6,<=8
  - numpy=1.26
  - pip
  - pip:
      - -r more.txt
      - einops==0.8.0
"""


@pytest.fixture
def read(tmp_path):
    def read(name, text, **row):
        (tmp_path / name).write_text(text)
        Project(tmp_path).rows({**ROW, "requirements": [name], **row})
        return load(tmp_path / "matrix.yaml").cells[0]

    return read


def places(cell):
    return {(s.name, s.kind, s.place, s.subdirectory) for s in cell.requirements.packages.sources}


def test_pips_options(read, tmp_path, monkeypatch):
    binaries.package_folder(tmp_path / "my lib", "lib")
    monkeypatch.setenv("TOKEN", PASSWORD)
    cell = read(
        "r.txt",
        """--extra-index-url https://example.com/whl/cu118
        --extra-index-url=https://me:${TOKEN}@example.com/simple
        -f https://example.com/links.html
        --prefer-binary
        --no-binary kernels
        torch==2.6.0+cu118
        torch==2.2.0; sys_platform == "darwin"
        -e ./my lib[fast]
        -e git+https://${TOKEN}@example.com/a/b.git@v1#egg=Some_Lib&subdirectory=py
        other[x] @ https://example.com/other-1.0-py3-none-any.whl ; python_version >= "3.9"
        win @ https://example.com/win-1.0-py3-none-any.whl ; os_name == "nt"
        """,
    )
    assert (cell.id, cell.requirements.cuda, cell.requirements.packages.from_source) == (
        "torch-2.6.0",
        "11.8",
        ("kernels",),
    )
    assert places(cell) == {
        (None, "path", "my lib", ""),
        ("some-lib", "git", "git+https://example.com/a/b.git@v1", "py"),
        ("other", "url", "https://example.com/other-1.0-py3-none-any.whl", ""),
    }
    assert [source.extras for source in cell.requirements.packages.sources] == [
        ("fast",),
        (),
        ("x",),
    ]
    assert [bound.specifier for bound in cell.requirements.bounds_on("framework")] == ["==2.6.0"]
    assert [(index.public, index.flat) for index in cell.requirements.project.indexes.searched] == [
        ("https://example.com/simple", False),
        ("https://example.com/links.html", True),
    ]
    assert PASSWORD not in repr(cell)
    assert "r.txt, line 4: --prefer-binary is ignored" in cell.requirements.project.notes
    monkeypatch.setenv("TOKEN", "another-login")
    assert hash_of(load(tmp_path / "matrix.yaml").cells[0]) == hash_of(cell)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("r.txt", "six\n--no-index", "r.txt, line 2: the option --no-index"),
        ("r.txt", "six --config-settings a=b", "line 1: the option --config-settings"),
        ("r.txt", "-e ./absent", "no file or folder './absent'"),
        ("r.txt", "-i https://${UNSET_TOKEN}@example.com", "UNSET_TOKEN is not set"),
        ("r.txt", "torch @ https://example.com/torch-2.6.0-py3-none-any.whl", "row's framework"),
        ("pyproject.toml", "[project", "not valid TOML"),
        ("pyproject.toml", "[project]\ndependencies = 'six'", "wrong form"),
        ("pyproject.toml", "[tool.poetry.dependencies]\nsix = '^1'", "folder under `packages`"),
        (
            "environment.yml",
            "dependencies:\n- six\n- bioconda::samtools",
            "line 3: samtools is from",
        ),
        (
            "environment.yml",
            "channels: [https://example.com/ours]\ndependencies: [six]",
            "only conda-forge",
        ),
        ("uv.lock", "", "no pyproject.toml beside it"),
        ("pylock.toml", "", "not a lockfile"),
        ("poetry.lock", "", "no pyproject.toml beside it"),
    ],
)
def test_what_cannot_be_honoured_is_refused(read, name, text, words):
    with pytest.raises(BadInput) as refusal:
        read(name, text)
    assert words in str(refusal.value)


def test_a_pyproject(read, tmp_path):
    binaries.package_folder(tmp_path / "own", "own")
    cell = read("pyproject.toml", PYPROJECT, extras=["all"], groups=["dev"])
    assert [text.split(";")[0] for text in cell.requirements.packages.named] == [
        "colorama",
        "peft",
        "pytest",
        "ruff",
        "torch>=2",
    ]
    assert places(cell) == {
        ("lib", "git", "git+https://example.com/lib.git@v1", "python"),
        ("own", "path", "own", ""),
    }
    assert (
        cell.requirements.cuda,
        cell.requirements.packages.overrides,
        cell.requirements.project.indexes.every,
    ) == ("12.6", ("numpy<2",), [])
    with pytest.raises(BadInput, match="Did you mean train"):
        read("pyproject.toml", PYPROJECT, extras=["trian"])


def test_a_conda_environment(read, tmp_path):
    (tmp_path / "more.txt").write_text("six")
    cell = read("environment.yml", ENVIRONMENT)
    assert cell.requirements.packages.named == ("einops==0.8.0", "six", "torchvision")
    assert (
        cell.requirements.packages.conda == ("ffmpeg >=6,<=8", "numpy ==1.26.*")
        and "numpy==1.26.*" in cell.requirements.packages.constraints
    )
    assert [bound[:2] for bound in cell.requirements.project.bounds] == [
        ("python", "==3.10.*"),
        ("framework", "==2.6.0.*"),
        ("cuda", "12.4"),
    ]
    assert (
        "environment.yml, line 6: pytorch is taken as the row's framework"
        in cell.requirements.project.notes
    )


@pytest.mark.parametrize("pip", ["pip: peft", "pip: [peft]", "pip: |\n    # ours\n    peft"])
def test_a_conda_environment_loses_nothing(read, pip):
    text = f"""
dependencies:
- cuda-python=12.6
- libcurl
- {pip}
variables: {{HF_HOME: /models, MODE: file}}
"""
    cell = read("environment.yml", text, env={"MODE": "row"})
    assert (cell.requirements.packages.named, cell.requirements.packages.conda) == (
        ("cuda-python==12.6.*", "peft"),
        ("libcurl",),
    )
    assert cell.config.env == (("HF_HOME", "/models"), ("MODE", "row"))


@pytest.mark.parametrize(
    ("encoding", "comment"),
    [
        ("shift_jis", "日本語の表…"),
        ("gbk", "中文依赖"),
        ("euc_kr", "의존성"),
        ("cp1251", "Ђќ пакеты"),
    ],
)
def test_a_comment_in_any_encoding(tmp_path, encoding, comment):
    text = f"# {comment}\nsix  # {comment}\r\nidna\n".encode(encoding)
    Project(tmp_path).write({"r.txt": text}).rows({**ROW, "requirements": ["r.txt"]})
    assert load(tmp_path / "matrix.yaml").cells[0].requirements.packages.named == ("idna", "six")


@pytest.mark.parametrize(
    ("text", "row", "words"),
    [
        ("torch==2.5.1", {}, "version 2.6.0, and r.txt, line 1 asks for torch==2.5.1"),
        ("torch==2.6.0+cu118", {"cuda": "12.4"}, "CUDA 12.4, and r.txt, line 1 asks for CUDA 11.8"),
        ("", {"base": "nvidia/cuda:8.0-cudnn5-devel-ubuntu16.04"}, "cuda_from: nvidia/cuda:8.0"),
    ],
)
def test_a_clash_names_both_sides(tmp_path, text, row, words):
    (tmp_path / "r.txt").write_text(text)
    project = Project(tmp_path, env=OFFLINE).rows({**ROW, "requirements": ["r.txt"], **row})
    cell = project.run("check", expect=1).cell
    assert len(causes(cell)) == 1 and words in str(cell["findings"])


@pytest.mark.parametrize(
    ("text", "status", "fix"),
    [
        (
            "[pytorch=2.6.0, pytorch-cuda=11.8]",
            3,
            "Ask for CUDA 12.4 in environment.yml, line 1, or",
        ),
        ("[pytorch=2.8.0]", 1, "For another version, change environment.yml, line 1 too."),
    ],
)
def test_a_fix_names_the_file_that_it_has_to_be_made_in(tmp_path, text, status, fix):
    (tmp_path / "environment.yml").write_text(f"dependencies: {text}")
    row = {**ROW, "archs": [61], "requirements": ["environment.yml"]}
    row |= {"version": "latest"} if status == 1 else {}
    findings = Project(tmp_path, env=OFFLINE).rows(row).run("check", expect=status).cell["findings"]
    (finding,) = (each for each in findings if each["severity"] == "error")
    assert fix in finding["fix"] and "left out" not in finding["fix"]


PIECES = [
    *"@[]=;# ./,:<>*&",
    "-e",
    "-f",
    "git+https://",
    "file:",
    "egg=",
    "a",
    "1",
    ".whl",
    "+cu12",
    "torch",
]


@given(
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=8)
    .map("".join)
    .map(str.strip)
    .filter(bool)
)
def test_any_line_is_read_or_refused(tmp_path_factory, line):
    folder = tmp_path_factory.getbasetemp()
    stated = Stated(folder, frameworks.ALL["torch"])
    for reader in (
        lambda: requirements.read_line(line, folder, stated),
        lambda: environment.parse_conda_spec(line),
    ):
        try:
            reader()
        except BadInput as refusal:
            assert refusal.message and refusal.fix


def hash_of(cell):
    return row_hash(cell.requirements, cell.targets)
