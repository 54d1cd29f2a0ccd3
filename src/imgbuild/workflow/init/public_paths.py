"""The paths that `init` may write under `copy`.

A file that `copy` names is shipped even if it is a secret, and a folder brings all that it holds.
So neither a file that git ignores nor one that looks like a secret may be named, or lie in a folder
that is named.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from imgbuild.render import leaks
from imgbuild.render.user_files import UserFile
from imgbuild.support import git


def choose_public_paths(
    folder: Path, entries: Mapping[str, UserFile], names: Iterable[str]
) -> tuple[tuple[str, ...], list[str]]:
    """Return the fewest paths that cover `names` less the private files, and those private files.

    `entries` has all that `copy` could take in the folder.
    """
    children, ignored = defaultdict(list), git.list_ignored(folder)
    for entry in (entry for entry in entries.values() if entry.path != folder):
        children[entry.path.parent].append(entry)
    public = {n: entry for n, entry in entries.items() if not git.is_among(entry.path, ignored)}
    private = {entry.path for entry in entries.values() if entry.path in ignored}
    private |= {*leaks.find_untracked_secrets((), public).values()}
    above_private = {parent for path in private for parent in path.parents}
    chosen, left_out = list[str](), list[str]()

    def visit(path: Path) -> None:
        if path in private or git.is_among(path, ignored):
            left_out.append(path.relative_to(folder).as_posix())
        elif path not in above_private:
            chosen.append(path.relative_to(folder).as_posix())
        else:
            for child in children[path]:
                if child.is_link:  # `copy` would follow a link that it names
                    left_out.append(child.path.relative_to(folder).as_posix())
                else:
                    visit(child.path)

    for name in names:
        visit(folder / name)
    return tuple(chosen), left_out
