"""Makes the launcher decide when a framework is imported.

Every Python in the image imports this at start-up, so it imports nothing that is not loaded anyway.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, List

_POOL = "multiprocessing.pool"


class _Loader:
    """Decides when the module is run, not when it is found: asking if it is installed is free."""

    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self.__dict__["_loader"], name)

    def exec_module(self, module: "Any") -> None:
        if module.__name__ == _POOL:
            from . import pools

            pools.listen()
        else:
            from . import launcher

            launcher.before_import(module.__name__, module.__spec__.origin)
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)


class _Finder:
    def __init__(self, modules: "List[str]") -> None:
        self.modules = modules

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        strict = name == _POOL and os.environ.get("IMGBUILD_DEVICE", "").strip().lower() == "gpu"
        if name not in self.modules and not strict:
            return None
        # Only those after this one: another hook before it may be delegating here.
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = getattr(finder, "find_spec", lambda *_: None)(name, path, target)
            if spec:
                if spec.loader:
                    spec.loader = _Loader(spec.loader)
                return spec
        return None


def _has_account() -> bool:
    import pwd

    try:
        return bool(os.getuid() == 0 or pwd.getpwuid(os.getuid()))
    except KeyError:
        return False


def install(modules: "List[str]") -> None:
    for finder in sys.meta_path:
        if isinstance(finder, _Finder):
            finder.modules += modules
            return
    if not os.access(os.environ.get("HOME", "/"), os.W_OK):
        from . import home

        home.provide()
    if not any(name in os.environ for name in ("LOGNAME", "USER")) and not _has_account():
        os.environ["USER"] = str(os.getuid())  # torch names its cache after the user
    sys.meta_path.insert(0, _Finder(modules))
