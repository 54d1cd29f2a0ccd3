"""The changes that a row makes to a resolution by itself: CUDA's libraries, and NumPy."""

import re
from collections.abc import Iterator
from dataclasses import replace

from imgbuild.choose.cuda import CUDNN_DROPS_OLD_GPUS
from imgbuild.choose.framework import FrameworkChoice
from imgbuild.lock.attempt import Attempt
from imgbuild.lock.python import Steering
from imgbuild.model import AMD64, AddPackage, LeaveOut
from imgbuild.reference import facts, sonames, tables
from imgbuild.spec.project.stated import name_of
from imgbuild.support.text import agree, listing, numbers
from imgbuild.verdict.code import is_bindings
from imgbuild.verdict.needs import find_extended_framework
from imgbuild.verdict.per_package import JudgedPackage
from imgbuild.verdict.together import NUMPY_1, OLD_CUSOLVER, check_cusolver


class Adjuster:
    def __init__(self, choice: FrameworkChoice) -> None:
        self.choice, self.wanted, self.targets = choice, choice.wanted, choice.targets
        self.cuda = choice.built_for_cuda or "12"

    def next_change(self, steering: Steering, found: Attempt) -> tuple[Steering, list[str]]:
        """Return the resolver settings to try next, and notes on them.

        They are unchanged if nothing is left to try.
        """
        additions = () if self.targets.cpu else self._list_additions(found)
        more = {text: who for text, who in additions if text not in steering.added}
        notes = [
            f"added {listing(name_of(text) for text in more if more[text] == who)} for {who}"
            for who in dict.fromkeys(more.values())
        ]
        if more:
            return replace(steering, added=(*steering.added, *more)), notes
        # A project's own tool would not hold NumPy back, so its lockfile does not either.
        is_free = not (self.wanted.project.files or self.wanted.packages.sources)
        for finding in found.assessment.findings:
            name, remedy, why = str(finding.package), finding.remedy, f"since {finding.message}"
            is_brought = (
                sonames.is_toolkit_wheel(name) and name not in found.around.demands.required
            )
            if isinstance(remedy, LeaveOut) and is_brought and name not in steering.dropped:
                dropped = (*steering.dropped, name)
                return replace(steering, dropped=dropped), [f"left out {name}, {why}"]
            is_numpy = isinstance(remedy, AddPackage) and finding.severity == "error"
            if is_numpy and is_free and NUMPY_1 not in steering.limits:
                limits = (*steering.limits, NUMPY_1)
                return replace(steering, limits=limits), [f"chose {NUMPY_1} for {name}"]
        if self.targets.cpu:
            return steering, []
        if not steering.second_cudnn and (needing := self._find_cudnn_8_user(found)):
            return replace(steering, second_cudnn="8"), [f"added cuDNN 8 beside 9, for {needing}"]
        if any(check_cusolver(found.around.versions())) and OLD_CUSOLVER not in steering.limits:
            limits = (*steering.limits, OLD_CUSOLVER)
            return replace(steering, limits=limits), [f"chose {OLD_CUSOLVER}, for its cuBLAS"]
        cudnn = found.around.versions().get("nvidia-cudnn-cu12", "0")
        limit = f"nvidia-cudnn-cu12<{CUDNN_DROPS_OLD_GPUS}"
        is_too_new = self._has_old_gpu() and numbers(cudnn) >= numbers(CUDNN_DROPS_OLD_GPUS)
        if is_too_new and limit not in steering.limits:
            limits = (*steering.limits, limit)
            return replace(steering, limits=limits), [f"chose {limit}, for GPUs before Turing"]
        for entry in (each.entry for each in found.packages if is_bindings(each.entry)):
            limit = f"{entry.name}=={numbers(self.cuda)[0]}.*"
            if not agree(entry.version, self.cuda.split(".")[0]) and limit not in steering.limits:
                limits = (*steering.limits, limit)
                return replace(steering, limits=limits), [f"chose {limit}, for the row's CUDA"]
        return steering, []

    def _list_additions(self, attempt: Attempt) -> Iterator[tuple[str, str]]:
        around, ours = attempt.around, numbers(self.cuda)[0]
        judged = {each.entry.name for each in attempt.packages}
        plain = [JudgedPackage(entry=e, code=None) for e in around.entries if e.name not in judged]
        for each in (*attempt.packages, *plain):
            entry = each.entry
            if each.bundled or each.cudas:
                continue
            cuda = sonames.infer_cuda(each.needs.cuda) or entry.built_for.cuda or self.cuda
            major = numbers(cuda)[0]
            # CUDA 13's wheels have a folder of their own, so an older CUDA can lie beside them.
            if major != ours and (
                find_extended_framework(entry.libraries)
                or not self.choice.build
                or not major < 13 <= ours
            ):
                continue
            wants = facts.of(entry.name, entry.version).wants
            for name in (*each.needs.having("absent"), *wants):
                family = sonames.family(name)
                comes_from_conda = self.choice.cuda.conda and not sonames.version(name)
                if not family or major < 11 or comes_from_conda:
                    continue
                wheel = sonames.wheel_name(sonames.WHEELS[family], major)
                rivals = [pin.name for pin in around.wheels_of(name)]
                if wheel in self.wanted.packages.without or any(
                    n == wheel or re.search("-cu[0-9]+$", n) for n in rivals
                ):
                    continue
                yield wheel + self._make_specifier(name, major), entry.name

    def _find_cudnn_8_user(self, attempt: Attempt) -> str | None:
        """Name a package that needs cuDNN 8, and no other CUDA, in an image with cuDNN 9."""
        has_9 = agree(attempt.around.versions().get("nvidia-cudnn-cu12", "0"), "9")
        for each in attempt.packages if has_9 and self.targets.platform == AMD64 else ():
            absent = list(filter(sonames.family, each.needs.having("absent")))
            is_all = all(re.fullmatch(r"libcudnn\w*\.so\.8", name) for name in absent)
            if absent and is_all and each.entry.name in attempt.errors:
                return each.entry.name
        return None

    def _has_old_gpu(self) -> bool:
        return any(tables.number(arch) < 75 for arch in self.targets.archs)

    def _make_specifier(self, name: str, major: int) -> str:
        family = sonames.family(name)
        cuda = numbers(self.cuda)
        if family in ("cudart", "nvrtc") and cuda[0] == major and cuda >= (11, 7):
            return f"=={self.cuda}.*"
        exact = f"=={sonames.major(name)}.*" if sonames.follows_wheel(name) else ""
        if family == "cudnn" and major < 13 and self._has_old_gpu():
            return ",".join(filter(None, [exact, f"<{CUDNN_DROPS_OLD_GPUS}"]))
        return exact
