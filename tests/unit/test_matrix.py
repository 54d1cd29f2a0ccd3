import contextlib
import json

import jsonschema
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from imgbuild.errors import BadInput
from imgbuild.model import Targets
from imgbuild.spec.expand import load
from support.cli import ROOT, imgbuild

ROW = "images:\n  - framework: torch\n    version: 2.6.0\n    archs: [sm_86]\n"


@pytest.fixture
def matrix(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "matrix.yaml").write_bytes(text.encode(encoding))
        return load(tmp_path / "matrix.yaml")

    return read


def test_multiplies_excludes_and_names(matrix):
    found = matrix("""
defaults: {archs: [sm_50, sm_86]}
images:
  - {framework: tensorflow, version: [2.12.0, 2.15.1]}
  - {framework: pytorch, version: 2.6.0, name: trainer, cuda: 12.4, python: [3.10, auto],
     archs: "RTX 4090, 8.6", driver: 570.10, allow_jit: no}
exclude:
  - {framework: tensorflow, version: "2.12.*"}
  - {framework: jax}
""")
    ids = ["tensorflow-2.15.1", "trainer-2.6.0-cuda12.4-py3.10", "trainer-2.6.0-cuda12.4"]
    assert [cell.id for cell in found.cells] == ids
    last = found.cells[-1]
    assert last.targets == Targets(archs=("sm_86", "sm_89"), driver="570.10")
    assert len(found.warnings) == 1 and "line 9" in found.warnings[0]
    assert [cell.id for cell in found.select(["*py3*"]).cells] == ids[1:2]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(matrix, encoding):
    assert matrix(ROW.replace("\n", "\r\n"), encoding).cells == matrix(ROW).cells


def test_merge_keys_and_identical_rows(matrix):
    text = "images:\n- &a {framework: torch, version: 2.6.0, archs: 86}\n- *a\n- {<<: *a, name: b}"
    assert [cell.id for cell in matrix(text).cells] == ["torch-2.6.0", "b-2.6.0"]


def bomb(join):
    lines = ["a0: &a0 {x: y}"]
    lines += [f"a{n}: &a{n} " + join % ", ".join([f"*a{n - 1}"] * 9) for n in range(1, 12)]
    return "\n".join(lines)


def many(count):
    return f"[{', '.join(f'3.{n}' for n in range(count))}]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROW + "    pakages: [x]", "line 5: unknown key 'pakages'. Did you mean packages"),
        (ROW + "    version: 2.5.1", "line 5: 'version' is already set on line 3"),
        (ROW + "    cuda:", "line 5: cuda: the value is empty"),
        (ROW + "    env:", "line 5: env is empty"),
        (ROW + "    name: !!python/name:os.system x", "line 5: the YAML tag"),
        (ROW + "    packages: [jax[cuda12]]", "line 5: invalid YAML.*quotes"),
        (ROW + "    packages: [pandas>=1,<3]", "line 5: .*commas need the quotes"),
        (ROW + "    packages: ['x @ svn://example.com/$(id)']", "svn: URLs are not"),
        (ROW + '    name: "a\\nRUN id"', "line break"),
        (ROW + "    name: a/../b", "not usable in a tag"),
        (ROW + "    name: " + "a" * 120, "longer than"),
        (ROW + "    cuda: \u0661\u0662", "not a version"),
        (ROW + "    apt: ['git; id']", "not a Debian package"),
        (ROW + '    user: "a\' b"', "not a user"),
        (ROW + "    copy: {absent: /x}", "line 5: copy: there is no file"),
        (ROW + "    allow_jit: perhaps", "true or false"),
        (ROW + "repository: Team/ML", "not a repository"),
        (ROW + "schema: 2", "Upgrade imgbuild"),
        (ROW + "---\n" + ROW, "second YAML document"),
        (ROW + "exclude: [{framework: torch}]", "no cells"),
        (ROW + ROW[8:] + "    packages: [x]", "line 5: this row and the one on line 2"),
        (ROW.replace("torch", "tensorflw"), "Did you mean tensorflow"),
        (ROW.replace("2.6.0", "2.6.0+cu121"), "Write 2.6.0"),
        (ROW.replace("2.6.0", ">=2.12"), "quotes"),
        (ROW.replace("sm_86", "TITAN X"), "line 4: .*more than one chip"),
        (ROW.replace("    archs: [sm_86]\n", ""), "has no 'archs'"),
        (ROW + f"    python: {many(101)}\n    cuda: {many(100)}", "10,100 cells"),
        (ROW + f"    python: {many(101)}\n    cuda: {many(10)}", "1,010 cells"),
        ("", "empty"),
        (f"```yaml\n{ROW}```", "Markdown fence"),
        (ROW.replace("    version", "\tversion"), "not tabs"),
        (ROW.replace("version: ", "version:\xa0"), "non-breaking space"),
        ("a: &a [*a]", "inside itself"),
        ("a: " + "[" * 40 + "]" * 40, "32 deep"),
        ("a: " + "[" * 50_000, "deep|depth"),
        (bomb("[%s]"), "100,000 values"),
        (bomb("{<<: [%s]}"), "100,000 values"),
        ("#" * (1 << 20) + "\n", "1 MiB"),
    ],
    ids=lambda value: value[-30:],
)
def test_refusals(matrix, text, message):
    with pytest.raises(BadInput, match=message):
        matrix(text)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, len(ROW)), st.text(" \n:-[]{},&*!?<'\"#a1", max_size=8))
def test_any_typo_is_a_matrix_or_a_message(matrix, place, typo):
    with contextlib.suppress(BadInput):
        assert matrix(ROW[:place] + typo + ROW[place:]).cells


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_requirements_files(matrix, tmp_path, encoding):
    text = "# café\r\ntqdm==4.66 \\\r\n  --hash=sha256:ab\r\n-r more.txt  # too\r\n-c caps.txt\r\n"
    (tmp_path / "r.txt").write_bytes(text.encode(encoding))
    (tmp_path / "more.txt").write_text("six\n-r r.txt\n")
    (tmp_path / "caps.txt").write_text("numpy<2")
    (cell,) = matrix(ROW + "    requirements: r.txt").cells
    assert (cell.requirements.packages.named, cell.requirements.packages.constraints) == (
        ("six", "tqdm==4.66"),
        ("numpy<2",),
    )


def test_bad_input_is_one_document_and_status_2(tmp_path):
    imgbuild("init", cwd=tmp_path)
    for arguments in (["--only", "nothing"], ["-f", "absent.yaml"], ["--bogus"]):
        done = imgbuild("matrix", "list", "--json", *arguments, cwd=tmp_path, expect=2)
        assert (done.json["schema"], done.json["ok"]) == (1, False) and done.json["error"]
    assert "already exists" in imgbuild("init", cwd=tmp_path, expect=2).err


def test_the_schema_is_current_and_accepts_every_example():
    schema = json.loads((ROOT / "matrix.schema.json").read_text())
    assert imgbuild("schema").json == schema
    for path in [ROOT / "matrix.yaml", *ROOT.glob("examples/*/matrix.yaml")]:
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"images": [{"pakages": []}]}, schema)
