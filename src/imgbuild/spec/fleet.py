"""A row's `archs` and `platforms` to the targets of each platform."""

from collections.abc import Mapping, Sequence

from imgbuild.errors import BadInput
from imgbuild.model import AMD64, ARM64, PLATFORMS, Platform, Targets
from imgbuild.reference.cards import list_datacenter_archs, list_faulty_cards, needs_arm, parse_arch
from imgbuild.reference.tables import number
from imgbuild.spec.values import CPU, NONE


def infer_platform(card: str) -> Platform:
    return ARM64 if card != CPU and needs_arm(card) else AMD64


def list_targets(
    archs: Mapping[str, Sequence[str]],
    platforms: Sequence[str],
    driver: str | None,
    *,
    allow_jit: bool = False,
) -> list[Targets]:
    """Return the targets of each platform.

    `archs` has each platform's cards, or all of them under an empty name.
    """
    if any(NONE in cards and cards[1:] for cards in archs.values()):
        raise BadInput(f"{NONE} makes no claim, and the list names more", "Keep one of them.")
    if archs.get("") == [NONE]:
        return [Targets(platform=Platform(each)) for each in platforms or [AMD64]]
    if "" in archs:
        gpus = [card for card in archs[""] if card != CPU]
        platforms = platforms or [p for p in PLATFORMS if p in map(infer_platform, gpus or [CPU])]
        archs = {
            p: [c for c in gpus if not platforms[1:] or infer_platform(c) == p] for p in platforms
        }
    elif extra := [platform for platform in archs if platforms and platform not in platforms]:
        raise BadInput(f"{extra[0]} is not among `platforms`", "Add it, or leave `platforms` out.")

    def targets(platform: str) -> Targets:
        if NONE in archs.get(platform, ()):
            return Targets(platform=Platform(platform))
        if not (cards := [card for card in archs.get(platform, ()) if card != CPU]):
            return Targets(platform=Platform(platform), cpu=True)
        return Targets(
            platform=Platform(platform),
            archs=tuple(sorted(set(map(parse_arch, cards)), key=number)),
            arm_targets=tuple(filter(needs_arm, cards)),
            cards=list_faulty_cards(cards),
            datacenter_archs=list_datacenter_archs(cards),
            driver=driver,
            allow_jit=allow_jit,
        )

    return list(map(targets, platforms or archs))
