"""A first matrix, for the project in a folder and the GPUs of this host."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from imgbuild import frameworks
from imgbuild.matrix import dependencies
from imgbuild.matrix.packages import Stated
from imgbuild.matrix.pyproject import Project

# A lock first, since it keeps the team's versions.
_FILES = (
    "uv.lock",
    "pylock.toml",
    "pyproject.toml",
    "requirements.txt",
    "environment.yml",
    "environment.yaml",
)
# A framework's own names, and after them the packages that are known to bring one.
_SIGNS = (
    ("torch", "torch"),
    ("tensorflow", "tensorflow tensorflow-gpu"),
    ("jax", "jax jaxlib"),
    ("onnxruntime", "onnxruntime-gpu"),
    ("torch", "torchvision torchaudio vllm lightning pytorch-lightning accelerate peft timm"),
    ("torch", "ultralytics sentence-transformers xformers bitsandbytes openai-whisper"),
    ("jax", "flax optax"),
)
_WHY = {
    "apt": "system libraries that its packages load",
    "without": "each would overwrite another package's files",
}


class Starter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        project = Project(folder / _FILES[2]) if (folder / _FILES[2]).is_file() else None
        lists = bool(
            project
            and project.states_dependencies
            and (project.table.get("dependencies") or project.dynamic)
        )
        present = (name for name in _FILES if (folder / name).is_file())
        self.file = next((name for name in present if name != _FILES[2] or lists), None)
        self.is_package = (folder / "setup.py").is_file() or bool(
            project and "build-system" in project.document
        )
        names = self._read(None).direct | self._read(None).brought
        signs = (framework for framework, known in _SIGNS if names.intersection(known.split()))
        self.framework = next(signs, "cuda" if self.file else "torch")
        self.bounds = self._read(self.framework).bounds

    def _read(self, framework: str | None) -> Stated:
        stated = Stated(self.folder, frameworks.ALL[framework] if framework else None)
        if self.file:
            dependencies.read(self.folder / self.file, stated)
        return stated

    def text(
        self, schema_file: str, archs: Sequence[str], why: str, added: Mapping[str, Sequence[str]]
    ) -> str:
        lines = [
            f"# yaml-language-server: $schema={schema_file}",
            "schema: 1",
            "repository: imgbuild        # to publish: registry.example.com/team/ml",
            "",
            "defaults:",
            f"  archs: [{', '.join(archs)}]  # {why}",
            "",
            "images:",
            f"  - framework: {self.framework}  # one of {', '.join(frameworks.ALL)}",
            "    version: 12.8  # of CUDA"
            if self.framework == "cuda"
            else "    version: latest  # the newest that fits; or 2.7.*, 2.6.0, or a list",
            *[f"    requirements: [{self.file}]"] * bool(self.file),
            "    packages: [.]  # the project itself"
            if self.is_package
            else "    # packages: [pandas]",
            *(f"    {key}: [{', '.join(values)}]  # {_WHY[key]}" for key, values in added.items()),
            *["    workdir: /app", "    copy: [.]  # less what .dockerignore names"]
            * bool(self.file),
        ]
        return "\n".join(lines) + "\n"
