"""Real ELF files and wheels, whose fatbins have true headers and empty payloads."""

import base64
import hashlib
import struct
import subprocess
import tempfile
import zipfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from imgbuild.model import Library
from imgbuild.seal.null_driver import null_driver

HERE = Path(__file__).parent
SYMBOL = "_ZN2at7standinEv"  # what the stand-in torch offers to extensions
FLAGS = {"a": 0x100000, "f": 0x200000}


def entry(kind, target, isa=(8, 0), header=64, payload=b"\0" * 8, flags=0x11):
    target = str(target)
    fields = (kind, 0x101, header, len(payload), 0, 0, isa[1], isa[0], int(target.rstrip("af")))
    packed = struct.pack("<HHIQIIHHI8xQ", *fields, flags | FLAGS.get(target[-1], 0))
    return packed.ljust(header, b"\0") + payload


def wrap(body):
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def fatbin(sass=(), ptx=(), isa=(8, 0)):
    return wrap(b"".join([*(entry(2, t) for t in sass), *(entry(1, t, isa, 80) for t in ptx)]))


def library(code=b"", *, source="", soname=None, needed=(), runpath=None, sections=None, flags=()):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, (section, data) in enumerate({".nv_fatbin": code, **(sections or {})}.items()):
            if data:
                (folder / f"{number}.bin").write_bytes(data)
                source += (
                    f'\n__asm__(".section {section},\\"a\\"\\n.incbin \\"{number}.bin\\"\\n.text");'
                )
        (folder / "a.c").write_text(source + "\n")
        options = [f"-Wl,-soname,{soname}"] if soname else []
        options += [f"-Wl,--enable-new-dtags,-rpath,{runpath}"] if runpath else []
        for each in needed:
            (folder / each).write_bytes(_stub(each))
        command = ["gcc", "-shared", "-fPIC", "a.c", "-o", "out", "-Wl,--no-as-needed"]
        subprocess.run([*command, *options, *flags, *needed], cwd=folder, check=True)
        return (folder / "out").read_bytes()


@cache
def _stub(soname):
    return library(soname=soname)


def wheel(folder, name, version, files, requires=(), tag="py3-none-any"):
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        **files,
        f"{stem}.dist-info/METADATA": metadata + "".join(f"Requires-Dist: {r}\n" for r in requires),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    path, record = Path(folder, f"{stem}-{tag}.whl"), ""
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in files.items():
            data = data.encode() if isinstance(data, str) else data
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            record += f"{member},sha256={digest},{len(data)}\n"
            archive.writestr(zipfile.ZipInfo(member), data)
        last = f"{stem}.dist-info/RECORD"
        archive.writestr(zipfile.ZipInfo(last), f"{record}{last},,\n")
    return path


def torch_wheel(
    folder,
    version="2.6.0+standin",
    sass=(50, 60, 70, 80),
    ptx=(),
    requires=(),
    cuda="12.4",
    tag="py3-none-any",
):
    """A stand-in that computes the smoke tests with NumPy, and never on a GPU."""
    files = {
        "torch/__init__.py": (HERE / "standin_torch.py").read_text(),
        "torch/version.py": f"cuda = '{cuda}'\n",
        "torch/lib/libtorch_cuda.so": library(
            fatbin(sass, ptx) * 3 if sass else b"",
            source=f"void {SYMBOL}(void) {{}}",
            soname="libtorch_cuda.so",
        ),
    }
    return wheel(folder, "torch", version, files, requires, tag)


def cpu_torch_wheel(folder, platform, version="2.6.0+cpu"):
    """Its one library is the null driver, the only one that needs no compiler for `platform`."""
    files = {
        "torch/__init__.py": (HERE / "standin_torch.py").read_text(),
        "torch/version.py": "cuda = None\n",
        "torch/lib/libtorch_cpu.so": null_driver([], platform),
    }
    return wheel(folder, "torch", version, files, tag=f"py3-none-manylinux_2_28_{platform.machine}")


def extension(code=b"", symbol=SYMBOL, needed=()):
    """A library built against the stand-in torch, or with another symbol against some other."""
    source = f"void {symbol}(void); void *entry = {symbol};"
    return library(code, source=source, needed=["libtorch_cuda.so", *needed])


def ptxas(release):
    return library(source=f'const char banner[] = "Cuda compilation tools, release {release}, V";')


def cudnn_wheel(folder, version):
    files = {
        "nvidia/cudnn/lib/libcudnn.so.8": library(soname="libcudnn.so.8"),
        "nvidia/cudnn/lib/libcudnn_ops_infer.so.8": library(fatbin((50, 80, 90))),
    }
    return wheel(folder, "nvidia-cudnn-cu12", version, files)


def tensorflow_wheels(folder, needed=()):
    """Stand-ins laid out as TensorFlow 2.15.1 and its CUDA wheels are. They cannot be imported."""
    majors = {"cudart": 12, "cublas": 12, "cufft": 11, "cusolver": 11, "cusparse": 12, "cudnn": 8}
    header = "".join(f'#define TF_{k.upper()}_VERSION "{v}"\n' for k, v in majors.items())
    runpath = ":".join(f"$ORIGIN/../nvidia/{family}/lib" for family in majors)
    code = fatbin((50, 60, 70, 80), (80,), (7, 1)) * 3
    files = {
        "tensorflow/libtensorflow_cc.so.2": library(code, runpath=runpath, needed=needed),
        "tensorflow/include/cuda_config.h": header + '#define TF_CUDA_VERSION "12.2"\n',
    }
    requires = ["nvidia-cudnn-cu12==8.9.4.25; extra == 'and-cuda'"]
    toolkit = {
        f"nvidia/{family}/lib/lib{family}.so.{major}": library(soname=f"lib{family}.so.{major}")
        for family, major in majors.items()
        if family != "cudnn"
    }
    toolkit["nvidia/cuda_nvcc/bin/ptxas"] = ptxas("12.2")
    toolkit["nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc"] = "BC"
    return [
        wheel(folder, "tensorflow", "2.15.1", files, requires),
        wheel(folder, "nvidia-cuda-runtime-cu12", "12.2.140", toolkit),
        cudnn_wheel(folder, "8.9.4.25"),
    ]


def standin_driver(folder):
    source = (HERE / "standin_libcuda.c").read_text()
    Path(folder, "libcuda.so.1").write_bytes(library(source=source, soname="libcuda.so.1"))
    Path(folder).chmod(0o755)
    return Path(folder)


def package_folder(folder, name, files=None, requires=()):
    """A source tree whose metadata only its setup.py tells."""
    setup = f"from setuptools import setup\nsetup(name={name!r}, version='1.0', install_requires={list(requires)})"
    for path, text in {"setup.py": setup, f"{name}/__init__.py": "", **(files or {})}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder


def commit(folder):
    git = ["git", "-C", folder, "-c", "user.name=tests", "-c", "user.email=tests@example.com"]
    for command in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-qm", "A change"]):
        subprocess.run([*git, *command], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def moved(entry, path):
    """A tree's entry as it would be at another path."""
    return replace(entry, path=path) if isinstance(entry, Library) else entry


def featured_torch_wheels(folder):
    """The stand-in torch with NVIDIA's wheels and Triton, laid out and linked as the real ones."""
    code, paths = (
        fatbin((75, 80, 90)),
        "$ORIGIN/../../nvidia/cudnn/lib:$ORIGIN/../../nvidia/cu12/lib",
    )
    linked = ["libcublas.so.12", "libcufft.so.11", "libcusparse.so.12", "libnccl.so.2"]
    torch = {
        "torch/__init__.py": (HERE / "standin_torch.py").read_text(),
        "torch/version.py": "cuda = '12.4'\n",
        "torch/lib/libtorch_cuda.so": library(
            code * 3,
            source=f"void {SYMBOL}(void) {{}}",
            soname="libtorch_cuda.so",
            needed=[*linked, "libcudnn.so.9"],
            runpath=paths,
        ),
        "torch/lib/libtorch_cuda_linalg.so": library(needed=["libcusolver.so.11"], runpath=paths),
        "torch/lib/libcaffe2_nvrtc.so": library(needed=["libnvrtc.so.12"], runpath=paths),
    }
    parts = "graph ops cnn adv heuristic engines_precompiled engines_runtime_compiled"
    cudnn = {f"nvidia/cudnn/lib/libcudnn_{part}.so.9": library(code) for part in parts.split()}
    cudnn["nvidia/cudnn/lib/libcudnn.so.9"] = library(soname="libcudnn.so.9", runpath="$ORIGIN")
    cuda = {f"nvidia/cu12/lib/{name}": _stub(name) for name in (*linked, "libcusolver.so.11")}
    nvrtc = {
        f"nvidia/cu12/lib/{n}": _stub(n) for n in ("libnvrtc.so.12", "libnvrtc-builtins.so.12.4")
    }
    triton = {"triton/__init__.py": "", "triton/backends/nvidia/bin/ptxas": ptxas("12.4")}
    triton["triton/_C/libtriton.so"] = library()
    return [
        wheel(folder, "torch", "2.6.0", torch, ["nvidia-cudnn-cu12==9.1.0.70", "triton"]),
        wheel(folder, "nvidia-cudnn-cu12", "9.1.0.70", cudnn),
        wheel(folder, "nvidia-cublas-cu12", "12.4.5.8", cuda),
        wheel(folder, "nvidia-cuda-nvrtc-cu12", "12.4.127", nvrtc),
        wheel(folder, "triton", "3.2.0", triton),
    ]
