from dataclasses import replace

import pytest

from imgbuild import catalogue
from imgbuild.errors import BadInput
from imgbuild.model import DeviceCode, Fatbin
from imgbuild.reference import tables
from imgbuild.reference.cards import CARDS, parse_arch
from imgbuild.verdict.code import collect_framework_code, collect_toolkit_code
from imgbuild.verdict.per_gpu import cudnn_fits
from imgbuild.verdict.rule import find_reach


def code(*groups):
    return DeviceCode(
        tuple(
            (Fatbin(tuple(s.split()), tuple((t, "8.0") for t in p.split())), n)
            for s, p, n in groups
        )
    )


def alone(name, version):
    found = next(a for a in catalogue.builds(name) if a.version == version)
    if "cudnn" in name:
        return collect_toolkit_code(found.libraries)
    return collect_framework_code(replace(found, framework=name), ())


@pytest.mark.parametrize(
    ("sass", "ptx", "gpu", "verdict"),
    [
        ("86", "", 89, "native"),
        ("52", "", 50, "unsupported"),
        ("100", "", 120, "unsupported"),
        ("70", "70", 86, "jit"),
        ("70", "70", 61, "unsupported"),
        ("90a", "90a", 90, "native"),
        ("90a", "90a", 100, "unsupported"),
        ("", "100f", 103, "jit"),
        ("", "100f", 120, "unsupported"),
        ("80", "", 87, "unsupported"),
        ("87", "", 89, "unsupported"),
    ],
)
def test_one_fatbin(sass, ptx, gpu, verdict):
    assert find_reach(code((sass, ptx, 1)), f"sm_{gpu}").verdict == verdict


def test_the_majority_decides_and_tuned_variants_have_no_vote():
    assert (
        find_reach(code(("50 80", "", 2), ("70 80", "", 1), ("90", "", 99)), "sm_50").verdict
        == "native"
    )
    assert find_reach(code(("50 80", "", 2), ("70 80", "", 2)), "sm_50").verdict == "unsupported"


@pytest.mark.parametrize(
    ("name", "version", "expected"),
    [
        ("tensorflow", "2.2.0", "NJNNNN"),
        ("tensorflow", "2.3.0", "N-NNNN"),
        ("tensorflow", "2.15.1", "-NNNNNNNNJ"),
        ("tensorflow", "2.17.1", "---NNNNNNN"),
        ("torch", "2.6.0", "-NNNNNNNNN--"),
        ("torch", "2.14.1", "-----NNNNNNN"),
        ("onnxruntime-gpu", "1.32.0", "-----NNNNN-N"),
        ("cudnn", "7.6.5.32", "NNNNNN------"),
        ("nvidia-cudnn-cu11", "8.7.0.84", "NNNNNNNNNN--"),
        ("nvidia-cudnn-cu12", "9.29.0.40", "-----NNNNNNN"),
    ],
)
def test_measured_packages(name, version, expected):
    judged = alone(name, version).judge
    gpus = (35, 50, 52, 61, 70, 75, 80, 86, 89, 90, 100, 120)
    marks = {"native": "N", "jit": "J", "unsupported": "-"}
    assert "".join(marks[judged(f"sm_{n}").verdict] for n in gpus).startswith(expected)


@pytest.mark.parametrize(
    ("version", "arch", "driver"),
    [
        ("2.15.1", "sm_86", "525.60.13"),
        ("2.17.1", "sm_90", "545.23.06"),
        ("2.21.0", "sm_90", "555.42.02"),
        ("2.12.0", "sm_86", "455.23"),
    ],
)
def test_oldest_driver(version, arch, driver):
    assert alone("tensorflow", version).judge(arch).min_driver == driver


def test_a_known_failure_overrules_jit():
    found = alone("tensorflow", "2.20.0").judge("sm_120")
    assert found.verdict == "unsupported" and "github.com" in found.why[1]


def test_versions_compare_as_numbers():
    assert tables.driver_meets("570.124.06", "570.26") and tables.driver_meets("525", "525.60.13")
    assert not tables.driver_meets("525.59", "525.60.13")
    assert (
        cudnn_fits("9.8", "9.10.2")
        and not cudnn_fits("8.9", "8.6")
        and not cudnn_fits("8.9", "9.1")
    )


@pytest.mark.parametrize(
    ("text", "arch"),
    [
        ("SM_86", 86), ("8.6", 86), ("86", 86), ("12.0", 120), ("GTX 960M", 50), ("gtx960", 52),
        ("A10", 86), ("NVIDIA A100-SXM4-80GB", 80), ("Tesla V100-PCIE-32GB", 70), ("3090", 86),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", 89), ("NVIDIA H100 80GB HBM3", 90), ("750 Ti", 50),
        ("Quadro RTX 6000", 75), ("NVIDIA RTX 6000 Ada Generation", 89), ("TITAN X (Pascal)", 61),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 120), ("GeForce GTX TITAN X", 52),
        ("A4000", 86), ("RTX A400", 86), ("NVIDIA RTX 5880 Ada Generation", 89), ("NVIDIA L2", 89),
        ("NVIDIA H20-3e", 90), ("NVIDIA B300 SXM6 AC", 103), ("RTX PRO 3000", 120), ("10.7", 107),
        # MIG instances and vGPU profiles
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", 80), ("NVIDIA H100 80GB HBM3 MIG 1g.10gb+me", 90),
        ("NVIDIA A10-24Q", 86), ("GRID M60-8Q", 52), ("GRID T4-2B4", 75), ("GRID V100DX-32C", 70),
        ("GRID A100D-3-40C", 80), ("NVIDIA H100XM-1-10CME", 90), ("NVIDIA H100L-94C", 90),
        ("NVIDIA H100XL-94C", 90), ("NVIDIA H200X-141C", 90), ("NVIDIA L40S-48Q", 89),
        ("GRID RTX6000-4Q", 75), ("GRID RTX8000P-2Q", 75), ("NVIDIA RTXA6000-2Q", 86),
        ("NVIDIA RTX6000-Ada-2Q", 89), ("NVIDIA RTX Pro 6000 Blackwell DC-4-96Q", 120),
    ],
)  # fmt: skip
def test_names(text, arch):
    assert parse_arch(text) == f"sm_{arch}"


def test_every_card_is_its_own_architecture():
    assert all(parse_arch(card) == arch for arch, cards in CARDS.items() for card in cards)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("TITAN X", "Pascal"),
        ("RTX 6000", "Ada"),
        ("RTX6000-4Q", "Ada"),
        ("sm_85", "sm_8"),
        ("RTX 3900", "RTX 3090"),
        ("NVIDIA A100-PCI...", "whole name"),
    ],
)
def test_doubtful_names_are_asked_about(text, hint):
    with pytest.raises(BadInput, match=hint):
        parse_arch(text)
