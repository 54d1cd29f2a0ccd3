"""A project in which a random token lies wherever `init` could read one."""

import random
import string

from support import binaries


class Planted:
    """The token is in the host's environment and in each file that git ignores."""

    def __init__(self, project, seed):
        self.project, chance = project, random.Random(seed)
        alphabet = chance.choice([string.ascii_lowercase, string.ascii_letters + string.digits])
        self.token = "".join(chance.choices(alphabet, k=chance.randint(12, 40)))
        self.names = ["".join(chance.choices(string.ascii_uppercase, k=6)) for _ in range(6)]
        self.env = dict.fromkeys(self.names, self.token)

    def commit_and_plant(self, ignored):
        """Commit the project, and then write these ignored files. {token} stands for the token."""
        variables = "".join(f"{name}={self.token}\n" for name in self.names)
        files = {
            name: text.replace("{token}", self.token) or variables for name, text in ignored.items()
        }
        self.project.write({".gitignore": "".join(f"/{name}\n" for name in files)})
        binaries.commit(self.project.folder)
        self.project.write(files)
        self.before = set(self.project.folder.rglob("*"))

    def assert_in_no_new_file(self, *outputs):
        written = [p for p in set(self.project.folder.rglob("*")) - self.before if p.is_file()]
        assert written
        assert not [path for path in written if self.token.encode() in path.read_bytes()]
        assert self.token not in "".join(outputs)
