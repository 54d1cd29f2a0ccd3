"""Small projects for uv, Poetry and pip. PRIVATE stands for the address of a private index."""

BACKEND = '[build-system]\nrequires = ["flit_core"]\nbuild-backend = "flit_core.buildapi"\n'
EXPLICIT = '[[tool.uv.index]]\nname = "corp"\nurl = "PRIVATE"\nexplicit = true\n'
SIX_IS_OURS = '[tool.uv.sources]\nsix = {index = "corp"}\n' + EXPLICIT
POETRY_SOURCE = '[[tool.poetry.source]]\nname = "corp"\nurl = "PRIVATE"\npriority = "{}"\n'


def pyproject(*dependencies, name="app", rest=""):
    listed = ", ".join(f'"{each}"' for each in dependencies)
    return f'[project]\nname = "{name}"\nversion = "1"\ndescription = ""\nrequires-python = ">=3.11"\ndependencies = [{listed}]\n{rest}'


def member(text):
    return {"lib/pyproject.toml": text + BACKEND, "lib/lib.py": ""}


WORKSPACE = '[tool.uv.workspace]\nmembers = ["lib"]\n[tool.uv.sources]\nlib = {workspace = true}\n'
OF_PYPROJECT, OF_UV_LOCK = {"requirements": ["pyproject.toml"]}, {"requirements": ["uv.lock"]}
OF_POETRY, OF_PIP = {"requirements": ["poetry.lock"]}, {"requirements": ["requirements.txt"]}
UV_SYNC, POETRY_INSTALL = "uv sync --no-dev", "poetry install --no-root --only=main"

# Each has its files, its row, the command that installs it, and a version that it must give.
SHAPES = {
    "explicit index": (
        {"pyproject.toml": pyproject("six", "idna", rest=SIX_IS_OURS)},
        OF_PYPROJECT,
        UV_SYNC,
        {"six": "0.1"},
    ),
    "the project's folder": (
        {"pyproject.toml": pyproject("six", "mdurl", rest=SIX_IS_OURS + BACKEND), "app.py": ""},
        {"packages": ["."]},
        UV_SYNC,
        {"six": "0.1"},
    ),
    "a workspace member's index": (
        {
            "pyproject.toml": pyproject("lib", rest=WORKSPACE),
            **member(pyproject("six", name="lib", rest=SIX_IS_OURS)),
        },
        OF_PYPROJECT,
        UV_SYNC,
        {"six": "0.1"},
    ),
    "a member of the project's folder": (
        {
            "pyproject.toml": pyproject(
                "lib", rest=WORKSPACE + 'six = {index = "corp"}\n' + EXPLICIT + BACKEND
            ),
            "app.py": "",
            **member(pyproject("six", name="lib")),
        },
        {"packages": ["."]},
        UV_SYNC,
        {"six": "0.1"},
    ),
    "default = true": (
        {
            "pyproject.toml": pyproject(
                "six", rest='[[tool.uv.index]]\nurl = "PRIVATE"\ndefault = true'
            )
        },
        OF_PYPROJECT,
        UV_SYNC,
        {"six": "0.1"},
    ),
    "uv.toml": (
        {"pyproject.toml": pyproject("six", "mdurl"), "uv.toml": '[[index]]\nurl = "PRIVATE"'},
        OF_PYPROJECT,
        UV_SYNC,
        {"six": "0.1"},
    ),
    "a bound name that is overridden, and the best match of all indexes": (
        {
            "pyproject.toml": pyproject(
                "python-dateutil==2.8.2",
                rest='[tool.uv]\nindex-strategy = "unsafe-best-match"\noverride-dependencies = ["six"]\n'
                + SIX_IS_OURS,
            )
        },
        OF_PYPROJECT,
        UV_SYNC,
        {"six": "0.1"},
    ),
    "a cut-off date, and a dependency left out": (
        {
            "pyproject.toml": pyproject(
                "six",
                "markdown-it-py",
                rest='[tool.uv]\nexclude-newer = "2021-01-01"\nexclude-dependencies = ["attrs"]',
            )
        },
        OF_PYPROJECT,
        UV_SYNC,
        {"six": "1.15.0"},
    ),
    "uv.lock with an override": (
        {
            "pyproject.toml": pyproject(
                "python-dateutil==2.8.2", rest='[tool.uv]\noverride-dependencies = ["six>=1"]'
            )
        },
        OF_UV_LOCK,
        f"uv lock -P six==1.15.0 && {UV_SYNC}",
        {"six": "1.15.0"},
    ),
    "uv.lock with a workspace, an extra and a group": (
        {
            "pyproject.toml": pyproject(
                "lib",
                "colorama; os_name == 'nt'",
                rest='optional-dependencies = {more = ["mdurl"], unused = ["attrs"]}\n'
                + '[dependency-groups]\nweb = ["idna"]\ndev = ["iniconfig"]\n'
                + WORKSPACE,
            ),
            **member(pyproject("six", name="lib", rest=SIX_IS_OURS)),
        },
        OF_UV_LOCK | {"extras": ["more"], "groups": ["web"]},
        f"{UV_SYNC} --extra=more --group=web",
        {"six": "0.1"},
    ),
    "pylock.toml": (
        {"pyproject.toml": pyproject("six", "idna", rest=SIX_IS_OURS)},
        {"requirements": ["pylock.toml"]},
        f"{UV_SYNC} && uv export -o pylock.toml",
        {"six": "0.1"},
    ),
    "Poetry's own tables": (
        {
            "pyproject.toml": """[tool.poetry]
package-mode = false
[tool.poetry.dependencies]
python = "^3.9"
six = {version = "*", source = "corp"}
markdown-it-py = {version = "~2.2", extras = ["linkify"]}
attrs = {version = "*", optional = true}
colorama = {version = "*", platform = "win32"}
iniconfig = [{version = "1.1.1", python = "<3.11"}, {version = "2.0.0", python = ">=3.11"}]
[tool.poetry.extras]
more = ["attrs"]
[tool.poetry.group.web.dependencies]
idna = "^3"
[tool.poetry.group.dev.dependencies]
pluggy = "*"
"""
            + POETRY_SOURCE.format("explicit")
        },
        OF_POETRY | {"groups": ["web"]},
        f"{POETRY_INSTALL},web",
        {"six": "0.1", "iniconfig": "2.0.0"},
    ),
    "Poetry with [project], a primary source and a folder": (
        {
            "pyproject.toml": pyproject(
                "six",
                "lib",
                rest='optional-dependencies = {more = ["idna"]}\n'
                + '[tool.poetry.dependencies]\nlib = {path = "lib"}\n'
                + POETRY_SOURCE.format("primary")
                + '[[tool.poetry.source]]\nname = "PyPI"\npriority = "supplemental"\n',
            ),
            **member(pyproject(name="lib")),
        },
        OF_POETRY | {"extras": ["more"]},
        f"{POETRY_INSTALL} --extras=more",
        {"six": "0.1", "idna": "0.1"},
    ),
    "the folder of a Poetry project": (
        {
            "pyproject.toml": '[tool.poetry]\nname = "app"\nversion = "1"\n'
            + '[tool.poetry.dependencies]\npython = "^3.11"\nsix = {version = "*", source = "corp"}\nidna = "*"\n'
            + POETRY_SOURCE.format("explicit")
            + '[build-system]\nrequires = ["poetry-core"]\nbuild-backend = "poetry.core.masonry.api"',
            "app.py": "",
        },
        {"packages": ["."]},
        "poetry install",
        {"six": "0.1"},
    ),
    "--index-url": (
        {"requirements.txt": "-i PRIVATE\nsix"},
        OF_PIP,
        "uv pip install -r requirements.txt",
        {"six": "0.1"},
    ),
    "a folder of wheels": (
        {"requirements.txt": "--find-links ./wheels\nin-house"},
        OF_PIP,
        "uv pip install -r requirements.txt",
        {"in-house": "1"},
    ),
}
