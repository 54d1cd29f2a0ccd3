"""A row's indexes and its project's settings, as the uv.toml that uv resolves with.

Logins are in this file and not in uv's environment, which a package's setup.py inherits.
"""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import tomli_w

from imgbuild.model import Index

_BEFORE_ANY_RELEASE = "1970-01-02T00:00:00Z"


def write(folder: Path, settings: str, order: Sequence[Index], bound: Mapping[str, Index]) -> Path:
    """Write a uv.toml.

    `settings` are the project's own, as JSON. Each name in `bound` comes from its index alone.

    uv's own binding, [tool.uv.sources], is of no use here: `uv pip compile` drops it for a package
    that is overridden, or that only another package asks for. So a bound name gets an empty page in
    a first index, at which uv's search stops, and its real page is given as a page of links.
    """
    config = json.loads(settings)
    indexes = [index for index in order if not index.flat]
    links = [index.url for index in order if index.flat]
    searches_all = config.get("index-strategy", "first-index") != "first-index"
    stops = Path(tempfile.mkdtemp(dir=folder))
    for name, index in bound.items():
        (stops / name).mkdir()
        (stops / name / "index.html").touch()
        links.append(index.page(name))
        if searches_all:  # a cut-off date hides every index's releases, and no page's
            config.setdefault("exclude-newer-package", {})[name] = _BEFORE_ANY_RELEASE
    urls = [index.url for index in indexes]
    if bound or not urls:
        urls.insert(0, stops.as_uri())
    own = {index.url: index.uv_settings for index in indexes}
    config["index"] = [{**own.get(url, {}), "url": url, "default": url == urls[-1]} for url in urls]
    config["find-links"] = list(dict.fromkeys(links))
    (folder / "uv.toml").write_text(tomli_w.dumps(config), encoding="utf-8")
    return folder / "uv.toml"
