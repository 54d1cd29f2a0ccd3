"""One page that needs no other file."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from imgbuild.model import RunRecord
from imgbuild.reference import tables
from imgbuild.reference.cards import CARDS
from imgbuild.report import summary
from imgbuild.report.gpus import describe_gpus
from imgbuild.support.text import clean
from imgbuild.verdict.rule import WORST_FIRST


def html(results: Sequence[RunRecord]) -> str:
    targets = {arch for result in results for arch in result.targets}
    archs = sorted({*targets, *tables.DESKTOP_ARCHS}, key=tables.number)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    template = environment.from_string(Path(__file__).with_name("page.html.j2").read_text("utf-8"))
    gpus = {"archs": archs, "known": {arch: tables.gpu(arch) for arch in archs}, "cards": CARDS}
    return clean(
        template.render(
            gpus,
            results=results,
            verdicts=WORST_FIRST,
            summary=summary,
            describe_gpus=describe_gpus,
        )
    )
