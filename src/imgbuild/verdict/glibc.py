"""The libraries that a system's glibc refuses to load."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from imgbuild.model import Finding, Library, Severity
from imgbuild.support.text import listing, numbers

# From this release on, dlopen does not make the stack executable for a library.
_STRICT_STACK = "2.41"


@dataclass(frozen=True, kw_only=True)
class Glibc:
    version: str | None = None  # None if it is not known
    allows_executable_stack: bool = False  # whatever its version

    def lacks_symbols_of(self, library: Library) -> bool:
        return bool(self.version) and numbers(library.glibc or "") > numbers(self.version or "")

    def refuses_stack_of(self, library: Library) -> bool:
        is_strict = numbers(self.version or "") >= numbers(_STRICT_STACK)
        return library.executable_stack and is_strict and not self.allows_executable_stack

    def refuses(self, library: Library) -> bool:
        return self.lacks_symbols_of(library) or self.refuses_stack_of(library)

    def findings(
        self, subject: str, libraries: Sequence[Library], severity: Severity
    ) -> Iterator[Finding]:
        if refused := [lib.name for lib in libraries if self.refuses_stack_of(lib)]:
            yield _report_executable_stack(
                f"{subject} does not load on glibc {self.version}", refused, severity
            )
        if too_new := list(filter(self.lacks_symbols_of, libraries)):
            newest = max(too_new, key=lambda library: numbers(str(library.glibc)))
            yield Finding(
                cause="glibc-too-old",
                severity=severity,
                message=f"{subject} needs glibc {newest.glibc}, and the base has {self.version}",
                evidence=(f"{newest.name} takes symbols of that version",),
                fix=f"Use a `base` with glibc {newest.glibc} or later (Debian 12 has 2.36, Ubuntu "
                "24.04 has 2.39), or compile the package for this one with `from_source`.",
                dockerfile_fix="Start {dockerfile}'s last stage FROM an image with glibc "
                f"{newest.glibc} or later (Debian 12 has 2.36, Ubuntu 24.04 has 2.39), or compile "
                "on its base.",
            )


def stack_is_allowed(env: Mapping[str, str]) -> bool:
    return "glibc.rtld.execstack=2" in env.get("GLIBC_TUNABLES", "")


def warn_of_executable_stacks(subject: str, libraries: Sequence[Library]) -> Iterator[Finding]:
    """Warn of executable stacks in a wheel or library, since the system that will load it is not
    known.
    """
    if names := [library.name for library in libraries if library.executable_stack]:
        message = f"{subject} will not load on glibc {_STRICT_STACK} or later, as in Debian 13"
        yield _report_executable_stack(message, names, "warning")


def _report_executable_stack(message: str, names: Sequence[str], severity: Severity) -> Finding:
    return Finding(
        cause="executable-stack",
        severity=severity,
        message=message,
        evidence=(f"an executable stack is asked for by {listing(names[:3])}",),
        fix="Use a later release of it, or a `base` with an older glibc, such as "
        "debian:bookworm-slim.",
        dockerfile_fix="Use a later release of it, or start {dockerfile} FROM an image with an "
        "older glibc, such as debian:bookworm-slim.",
    )
