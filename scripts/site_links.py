"""An MkDocs hook for links that leave docs/, which work on GitHub and would not on the site."""

import logging
import re
from pathlib import Path
from typing import Any

_log = logging.getLogger("mkdocs.hooks")


def on_page_markdown(markdown: str, page: Any, config: Any, **_: Any) -> str:
    """Point each such link at `repo_url`. With no `repo_url`, show the file's path instead."""
    docs = Path(config.docs_dir).resolve()

    def rewrite(link: re.Match[str]) -> str:
        target = (Path(page.file.abs_src_path).parent / link[2]).resolve()
        if target.is_relative_to(docs):
            return link[0]
        if not target.exists():
            _log.warning("%s links to %s, which does not exist", page.file.src_uri, link[2])
        path = target.relative_to(docs.parent)
        if not config.repo_url:
            return f"{link[1]} (`{path}`)"
        return f"[{link[1]}]({config.repo_url}/blob/main/{path}{link[3]})"

    return re.sub(r"\[([^\]]+)\]\((\.\./[^)#]+)([^)]*)\)", rewrite, markdown)
