"""The errors of an import that are known to come from outside an image.

Any other is the image's.
"""

import re

from imgbuild.diagnose.tracebacks import Raised

_GPU = (
    r"\b(GPUs?|(CUDA|NVIDIA)(-\w+)? (devices?|drivers?))\b"
    r"(?![- ](support|build|version|kernel|lib|ext))"
)
DEVICE_OR_DISPLAY = re.compile(
    r"lib(cuda|nvcuvid|nvidia-[\w-]+)\.so|NVML\b|NVMLError|Driver Not Loaded|CUDA driver"
    r"|CUDA-capable|CUDA is not available|No CUDA runtime|active drivers"
    r"|cudaErrorInsufficientDriver|CUDA_ERROR_NO_DEVICE"
    rf"|(?i:\b(no|not|cannot|unable|failed|requires?|needs?)\b[^.:\n]{{0,30}}{_GPU})"
    rf"|(?i:{_GPU} (is |are |was )?(required|unavailable|not (found|available|detected)))"
    r"|/dev/(?!shm)|\bDISPLAY\b|X connection|X server|Display(Name|Connection)Error"
    r"|(?i:\b(no|open|connect to|find|without)( an?| the)? display\b)"
)
_NETWORK = re.compile(
    r"Connect(ion)?\w*(Error|Exception|Timeout|Failure)|gaierror|URLError|MaxRetry|NameResolution"
    r"|(?i:connection (refused|reset|failed|error)|(n't|not|to|error \d+) connect|name resolution"
    r"|network is unreachable|name or service not known|(translate|resolve) host|getaddrinfo)"
)
_SETTING = re.compile(
    r"ImproperlyConfigured|NoCredentials|NoRegion|DefaultCredentials|UndefinedValueError"
    r"|validation errors? for \w*(Settings|Config)|(?i:environment variable|\benv var|api.?key)"
    r"|\b[A-Z][A-Z0-9]*(_[A-Z0-9]+)+\b.{0,20}\b(not set|unset|required|missing|must be|not defined)"
    r"|(?i:\b(set|missing|provide|export)\b).{0,30}\b[A-Z][A-Z0-9]*(_[A-Z0-9]+)+\b"
)
_MODEL_FILE = re.compile(
    r"(?i)(no such file|not found|does not exist|doesn't exist).*(/models?/|weights|checkpoint"
    r"|\.(pth?|ckpt|safetensors|onnx|gguf|h5|keras)\b)"
)
_READS_ITS_SURROUNDINGS = re.compile(r"\benviron\b|getenv\(|sys\.argv|<frozen os>|/os\.py\"")
_OF_LOGIC = re.compile(
    r"(Type|Attribute|Name|UnboundLocal|Index|Key|ZeroDivision|Recursion|Reference|Range)Error\b"
)
_OF_A_PACKAGE = re.compile(
    r"ModuleNotFoundError|No module named|cannot import name|undefined symbol|GLIBC|CXXABI"
    r"|FileNotFoundError.*/(site|dist)-packages/"
)


def is_from_outside(error: Raised) -> bool:
    """Say whether an exception is known to mean that the host lacks something."""
    if _OF_A_PACKAGE.search(error.line):
        return False
    # As in int(os.getenv("PORT")). A ValueError shows that the variable is set, to a wrong value.
    if _READS_ITS_SURROUNDINGS.search(error.last_frames) and not error.line.startswith(
        "ValueError"
    ):
        return not error.line.startswith(("NameError", "ImportError"))
    if _OF_LOGIC.match(error.line):
        return bool(re.fullmatch(r"KeyError: '[A-Z][A-Z0-9]*(_[A-Z0-9]+)+'", error.line))
    return says_outside(error.message)


def says_outside(text: str) -> bool:
    """Say whether a message names a device, a display, a network, a setting or a model."""
    known = [DEVICE_OR_DISPLAY, _NETWORK, _SETTING, _MODEL_FILE]
    return any(each.search(text) for each in known)
