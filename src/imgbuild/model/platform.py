"""The operating system and CPU that an image is for."""

from typing import Any

# OCI's name for a CPU, and then uname's and conda's.
_NAMES = {"amd64": ("x86_64", "linux-64"), "arm64": ("aarch64", "linux-aarch64")}


class Platform(str):
    """A platform in OCI's spelling, such as linux/amd64."""

    @classmethod
    def of(cls, name: str) -> "Platform":
        """Return the platform for OCI's or uname's name for a CPU, with or without `linux/`."""
        cpu = name.removeprefix("linux/")
        return cls("linux/" + next((oci for oci, names in _NAMES.items() if cpu in names), cpu))

    @property
    def architecture(self) -> str:
        return self.split("/")[1]

    @property
    def machine(self) -> str:
        """The CPU as uname, wheel tags and environment markers spell it."""
        return _NAMES[self.architecture][0]

    @property
    def conda_subdir(self) -> str:
        return _NAMES[self.architecture][1]

    def takes(self, file: str) -> bool:
        """Say whether a wheel or conda package can be for this CPU, going by its name."""
        named = [cpu for cpu, names in _NAMES.items() if any(name in file for name in names)]
        return not named or self.architecture in named

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        from pydantic_core import (
            core_schema,  # `make test-gpu` imports this module without pydantic
        )

        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema())


AMD64, ARM64 = Platform.of("amd64"), Platform.of("arm64")
PLATFORMS = (AMD64, ARM64)  # those that imgbuild makes images for
