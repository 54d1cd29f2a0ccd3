"""Releases in any order, nights and rollbacks, against the promise that no tag goes backwards."""

import hashlib
import random
from contextlib import suppress

import pytest
from packaging.version import Version

from imgbuild.errors import BadInput
from imgbuild.model.versions import stable_version_of, version_of
from imgbuild.release import backward, decide, forward
from imgbuild.release.forward import OwnTags
from imgbuild.release.history import Create, Sealed, TagHistory

MOVING = ("cell", "latest", "nightly")


def own_tags(release):
    tags = {"latest": "latest"} | ({"{release}": release} if release else {})
    nightly = {"nightly": "nightly"}
    return OwnTags(release=release, tags=tags, nightly=nightly, of_releases=["{release}"])


class Repository:
    """A digest here is an image's content and its release's name, such as "b 2.0.1" or "b"."""

    def __init__(self):
        self.tags, self.day, self.staying = {}, 20260100, {}

    def history(self):
        def sealed(digest):
            content, _, release = digest.partition(" ")
            keys = {"release": release or None, "identity": content, "sealed_identity": digest}
            return None if content == "foreign" else Sealed(cell="cell", **keys)

        return TagHistory(id="cell", tags=dict(self.tags), sealed_at=str, sealed=sealed)

    def write(self, action):
        if not (isinstance(action, Create) and action.tag in self.tags):
            self.tags[action.tag] = action.digest

    def publishing(self, digest):
        """Yields between actions, where it may crash or be overtaken."""
        self.day += 1
        inputs = hashlib.sha256(digest.encode()).hexdigest()[:12]
        own, state = own_tags(digest.partition(" ")[2] or None), "uploading"
        while state == "uploading":
            candidate = decide.Candidate(tag_hash=inputs, digest=digest)
            options = {"today": str(self.day), "require_gpu": False, "own_tags": lambda _: own}
            decision = decide.publish(self.history(), candidate, **options)
            state, self.staying = decision.state, dict(decision.staying)
            for action in decision.actions:
                yield state
                self.write(action)
        yield state

    def publish(self, *digests):
        return [list(self.publishing(digest))[-1] for digest in digests][-1]

    def roll_back(self, to=None):
        history = self.history()
        own = own_tags(None)
        plan = to and backward.plan_return(history, lambda _: own, history.naming(to))
        plan = plan or backward.plan_rollback(history, lambda _: own)
        for action in (*plan.begin, *plan.actions, *plan.end):
            self.write(action)

    def named(self):
        return [self.tags.get(tag) for tag in MOVING]


@pytest.mark.parametrize(
    ("name", "version", "is_stable"),
    [
        *(("v1.2.3", "1.2.3", True), ("2026.10", "2026.10", True), ("v3", "3", True)),
        *(("4.0.0rc1", "4.0.0rc1", False), ("4.0.0-beta.2", "4.0.0b2", False)),
        *(("2.0.0-SNAPSHOT", "2.0.0.dev0", False), ("3.0-SNAPSHOT", "3.0.dev0", False)),
        *(("3.0.0-0", "3.0.0.dev0", False), ("v1.0.0-post1", "1.0.0.dev0", False)),
        *(("1.0.0.post1", "1.0.0.post1", True), ("v2-edge", "2.dev0", False)),
        ("asr-v1.9.1", None, False),
        *((name, None, False) for name in ("main", "1234567", "123a456", "2026-10-01", "vanilla")),
    ],
)
def test_which_names_are_versions(name, version, is_stable):
    assert version_of(name) == (version and Version(version))
    assert bool(stable_version_of(name)) == is_stable


@pytest.mark.parametrize(
    ("later", "why"),
    [("c 1.9.1", "newer release 3.0.0"), ("c 4.0.0rc1", "pre-release"), ("a 2.0.0", "3.0.0")],
)
def test_a_hotfix_a_candidate_and_a_job_that_is_run_again_take_no_tag(later, why):
    repository = Repository()
    repository.publish("a 2.0.0", "b 3.0.0", later)
    assert repository.named() == ["b 3.0.0", "b 3.0.0", None]
    assert repository.tags[later[2:]] == later
    assert why in repository.staying["latest"] and why in repository.staying["cell"]


def test_latest_follows_the_nights_until_a_first_release():
    repository = Repository()
    repository.publish("a", "b")
    assert repository.named() == ["b", "b", "b"]
    repository.publish("c 1.0", "d")
    assert repository.named() == ["d", "c 1.0", "d"] and "1.0" in repository.staying["latest"]
    repository.publish("e 0.9", "c 1.0")
    assert repository.named() == ["d", "c 1.0", "d"]
    repository.publish("f main")
    assert repository.named() == ["d", "c 1.0", "d"] and repository.tags["main"] == "f main"
    assert "main is no version" in repository.staying["latest"]


def test_a_name_that_is_no_version_moves_the_tags_until_a_release_has_a_version():
    repository = Repository()
    repository.publish("a main", "b edge")
    assert repository.named() == ["b edge", "b edge", None]


def test_a_rollback_goes_on_past_an_image_that_was_live_twice():
    repository = Repository()
    repository.publish("z", "a", "b", "a")
    for expected in "bz":
        repository.roll_back()
        assert repository.named() == [expected] * 3


def test_a_release_that_another_tool_published_keeps_latest():
    repository = Repository()
    repository.tags = {"3.0.0": "foreign", "latest": "foreign"}
    repository.publish("a", "b 1.9.1")
    assert repository.tags["latest"] == "foreign"
    repository.publish("c 3.1.0")
    assert repository.tags["latest"] == "c 3.1.0"


def test_a_rollback_returns_each_tag_to_what_it_named_and_withdraws_the_content():
    repository = Repository()
    repository.publish("a 2.0.0", "b", "c 2.0.1")
    repository.roll_back()
    assert repository.named() == ["b", "a 2.0.0", "b"]
    assert repository.publish("c") == repository.publish("c 2.0.1") == "withdrawn"
    assert repository.named() == ["b", "a 2.0.0", "b"]
    repository.roll_back(to="c 2.0.1")
    assert repository.named()[:2] == ["c 2.0.1", "c 2.0.1"]
    assert repository.publish("c") == "published"


def test_a_withdrawn_image_is_published_under_a_new_releases_name():
    repository = Repository()
    repository.publish("a 2.0.0", "c 2.0.1")
    repository.roll_back()
    assert repository.publish("c 2.0.2") == "published"
    assert repository.named()[:2] == ["c 2.0.2", "c 2.0.2"]


def test_a_bad_night_goes_back_alone_and_a_bad_release_with_its_nights():
    repository = Repository()
    repository.publish("a 1.0", "b", "c 2.0", "d")
    repository.roll_back()
    assert repository.named() == ["c 2.0", "c 2.0", "b"]
    repository.publish("c")
    repository.roll_back()
    assert repository.named() == ["b", "a 1.0", "b"]


@pytest.mark.parametrize("seed", range(50))
def test_of_two_runners_with_one_release_the_loser_moves_no_tag(seed):
    repository, chance = Repository(), random.Random(seed)
    jobs = {digest: repository.publishing(digest) for digest in ("a 1.0", "b 1.0")}
    endings = {}
    while jobs:
        digest = chance.choice(sorted(jobs))
        try:
            endings[digest] = next(jobs[digest])
        except StopIteration:
            del jobs[digest]
    winner = repository.tags["1.0"]
    assert repository.named() == [winner, winner, None]
    assert sorted(endings.values()) == ["published", "taken"]


def live_through(seed):
    """Runs may crash. After each, no tag may have gone to a release older than one that it had."""
    repository, chance, had = Repository(), random.Random(seed), {tag: [] for tag in MOVING}
    names = ["", "", "", " 1.0", " 1.1", " 1.1.1", " 2.0rc1", " 2.0", " v2.1", " 3.0", " edge"]
    for _ in range(40):
        before, is_rollback = dict(repository.tags), chance.random() < 0.15
        if is_rollback:
            with suppress(BadInput):
                repository.roll_back()
        else:
            digest = chance.choice("abcdefghijkl") + chance.choice(names)
            for _ in repository.publishing(digest):
                if chance.random() < 0.05:
                    break
        for tag in (tag for tag in MOVING if repository.tags.get(tag) != before.get(tag)):
            release = repository.tags[tag].partition(" ")[2]
            if not is_rollback:
                version = version_of(release)
                assert not version or not version.is_prerelease, "a pre-release took a tag"
                withdrawn = repository.history().withdrawn_images()
                good = (old for old, digest in had[tag] if digest not in withdrawn)
                assert not version or all(version >= old for old in good), "it went backwards"
                assert tag != "nightly" or not release, "a release took a nightly tag"
                assert tag != "latest" or release or " " not in before.get(tag, ""), "a night did"
            if stable := stable_version_of(release):
                had[tag].append((stable, repository.tags[tag]))
        assert all(
            repository.tags[name[1:]] == before[name[1:]] for name in names if name[1:] in before
        )


def test_no_tag_goes_backwards():
    for seed in range(200):
        live_through(seed)


def test_the_histories_find_a_publisher_that_forgets_what_a_tag_has_had(monkeypatch):
    monkeypatch.setattr(forward, "plan_release_marker", lambda *_: ())
    monkeypatch.setattr(forward, "_find_newer_release", lambda *_: None)
    with pytest.raises(AssertionError, match="it went backwards"):
        test_no_tag_goes_backwards()
