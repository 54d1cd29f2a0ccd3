"""What people call a GPU, to its architecture. Whole names only: an A10 is not an A100."""

import difflib
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable

from imgbuild.errors import BadInput
from imgbuild.reference.facts import CARDS_WITH_FAULTS
from imgbuild.reference.tables import ARCHS, DATA, LATER_ARCHS, gpu
from imgbuild.support.text import did_you_mean, listing

CARDS: dict[str, list[str]] = tomllib.loads((DATA / "cards.toml").read_text(encoding="utf-8"))

_CAPABILITY = re.compile(r"(?:sm|cc|compute)?[_ -]?([0-9]{1,2})\.?([0-9])", re.I)
# Brands, and the form factors and sizes that never change the chip's architecture.
_NOISE = re.compile(
    r"\b(nvidia|geforce|tesla|quadro|gpu|laptop|mobile|with|max-q|design|super|generation|sff|d|v2|nvl"
    r"|pcie|sxm[0-9]?|dgxs|hbm[0-9]e?|[0-9]+ ?gb|blackwell|workstation|server|edition|ac|grid)\b"
)
# A slice of a card: "A100-SXM4-40GB MIG 1g.5gb", or the vGPU profiles "A10-24Q" and "H100XM-3-40C",
# where the letters after the model give its board and memory.
_SLICE = re.compile(
    r"\s+mig\b.*|((?<=[0-9])[dlmpx]{1,2}|\s+dc)?(-[0-9])?-[0-9]+([abcq]|cme)[0-9]?$"
)
_NOT_NVIDIA = re.compile(
    r"^gfx\w+|\b(amd|radeon|instinct|rocm|mi ?[0-9]{2,3}[ax]?|rx ?[0-9]{3,4})\b"
    r"|\b(intel|arc|xpu|gaudi)\b",
    re.I,
)
_DATACENTER = re.compile(r"Tesla |T4G|(AX?|L|G?H|G?B|VR)([0-9]{1,3})(?![0-9])(?<!GB10)")
_ON_ARM = ("gh200", "gb200", "gb300", "vr200", "t4g")  # other cards have the same chips
_AMBIGUOUS = {
    "titanx": ["GTX TITAN X", "TITAN X Pascal"],
    **{f"rtx{n}": [f"Quadro RTX {n}", f"RTX {n} Ada", f"RTX PRO {n}"] for n in (4000, 5000, 6000)},
}


def _key(name: str) -> str:
    name = re.sub(r"(?<=[45]090)d\b", "", name, flags=re.I)  # "4090D" is also written "4090 D"
    return re.sub("[^a-z0-9]", "", _NOISE.sub("", _SLICE.sub("", name.lower())))


_BY_KEY = {_key(card): (card, arch) for arch, cards in CARDS.items() for card in cards}
# People drop the GTX or RTX of a model number: "3090", "1080 Ti".
_BY_KEY |= {key[3:]: found for key, found in _BY_KEY.items() if re.match("[gr]tx[0-9]", key)}


def parse_arch(text: str) -> str:
    """Convert `sm_86`, `8.6`, `86` or `RTX 3090` to `sm_86`."""
    text = text.strip()
    key = _key(text)
    capability = _CAPABILITY.fullmatch(text)
    if capability and (arch := f"sm_{capability[1]}{capability[2]}") in (*ARCHS, *LATER_ARCHS):
        return arch
    if _NOT_NVIDIA.search(text):
        maker = "Intel" if re.search("intel|arc|xpu|gaudi", text, re.I) else "AMD"
        raise BadInput(
            f"'{text}' is {maker}'s, and imgbuild does not judge {maker}'s GPUs",
            "To release such an image, give it a row with your `dockerfile` and `archs: [none]`.",
        )
    if text.endswith(("...", "…")):
        raise BadInput(
            f"the card name '{text}' is cut off",
            "Give its whole name: `nvidia-smi --query-gpu=name --format=csv` prints it.",
        )
    meanings = _AMBIGUOUS.get(key) or _AMBIGUOUS.get(f"rtx{key}")
    if meanings and not re.search("quadro|grid", text, re.I):  # those are the Turing cards
        options = [f"'{name}' ({_BY_KEY[_key(name)][1]})" for name in meanings]
        raise BadInput(f"'{text}' names more than one chip", f"Write {listing(options, 'or')}.")
    if key in _BY_KEY:
        return _BY_KEY[key][1]
    if capability or key.startswith(("sm", "compute")):
        raise BadInput(f"'{text}' is not a known architecture", did_you_mean(text, ARCHS))
    close = dict.fromkeys(_BY_KEY[k][0] for k in difflib.get_close_matches(key, _BY_KEY))
    guess = f"Did you mean {listing(close, 'or')}? " if close else ""
    raise BadInput(
        f"'{text}' is not a known GPU",
        f"{guess}A compute capability such as sm_86 always works: "
        "`nvidia-smi --query-gpu=compute_cap --format=csv` prints it.",
    )


def needs_arm(text: str) -> bool:
    """Say whether the GPU that this names comes only with an Arm CPU."""
    chip = gpu(parse_arch(text))
    return chip.embedded or chip.arm or _key(text) in _ON_ARM


def list_faulty_cards(texts: Iterable[str]) -> tuple[str, ...]:
    """Return the cards among these that some release fails on, though it supports their
    architecture.
    """
    named = {_BY_KEY[key][0] for key in map(_key, texts) if key in _BY_KEY}
    return tuple(sorted(named & CARDS_WITH_FAULTS))


def list_datacenter_archs(texts: Iterable[str]) -> tuple[str, ...]:
    """Return the architectures for which these names can only mean data center cards."""
    meant: dict[str, list[str]] = defaultdict(list)
    for text in texts:
        arch = parse_arch(text)
        meant[arch] += _BY_KEY[_key(text)][:1] if _key(text) in _BY_KEY else CARDS.get(arch, [""])
    return tuple(sorted(a for a, cards in meant.items() if all(map(_DATACENTER.match, cards))))


def label(arch: str) -> str:
    return f"{arch} ({CARDS[arch][0]})" if arch in CARDS else arch
