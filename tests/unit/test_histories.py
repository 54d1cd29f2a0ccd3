"""Random histories of runners and one registry, against the promises of publishing."""

import random
from contextlib import suppress
from dataclasses import dataclass, field

import pytest

from imgbuild.errors import BadInput
from imgbuild.release import backward, decide
from imgbuild.release.forward import OwnTags
from imgbuild.release.history import Create, Point, Sign, TagHistory, Upload

CELL = "cell"


def no_tags(_):
    return OwnTags()


@dataclass
class Built:
    digest: str
    inputs: str
    passed: bool
    gpu_tested: bool = False


@dataclass
class Runner:
    inputs: str = "0" * 12
    built: Built | None = None


@dataclass
class World:
    random: random.Random
    tags: dict = field(default_factory=dict)
    images: dict = field(default_factory=dict)
    signed: set = field(default_factory=set)
    let_through: set = field(default_factory=set)
    day: int = 20260101

    def history(self):
        return TagHistory(id=CELL, tags=dict(self.tags), sealed_at=str, sealed=lambda _: None)

    def act(self, action):
        if isinstance(action, Sign):
            self.signed.add(action.digest)
        elif isinstance(action, Create):
            self.tags.setdefault(action.tag, action.digest)
        else:
            assert action.tag not in self.history().dated(), "a dated tag moved"
            self.tags[action.tag] = action.digest
        if live := self.tags.get(CELL):
            assert self.images[live].passed, "what failed went live"
            assert live in self.let_through, "what was held went live"

    def edit(self, runner):
        runner.inputs = f"{self.random.randrange(5):012}"

    def build(self, runner):
        digest = f"sha256:{len(self.images):04}"
        runner.built = self.images[digest] = Built(
            digest, runner.inputs, self.random.random() > 0.2
        )

    def test(self, runner):
        """On a GPU: its own image, or the candidate in the registry."""
        for tag in self.history().dated(runner.inputs)[: self.random.randrange(2)]:
            runner.built = self.images[self.tags[tag]]
        if runner.built:
            runner.built.gpu_tested = True

    def wait(self, _):
        self.day += 1

    def publish(self, runner):
        """Yields between actions, where it may crash or be overtaken."""
        gate, signs, sent = self.random.random() < 0.4, self.random.random() < 0.3, False
        inputs = runner.inputs
        built = runner.built if runner.built and runner.built.inputs == inputs else None
        while True:
            there = built and (sent or built.digest in self.tags.values())
            candidate = decide.Candidate(
                tag_hash=inputs,
                failed=bool(built and not built.passed),
                is_here=bool(built),
                digest=built.digest if there else None,
                gpu_tested=bool(built and built.gpu_tested),
            )
            history = self.history()
            decision = decide.publish(
                history,
                candidate,
                today=str(self.day),
                require_gpu=gate,
                is_signed=self.signed.__contains__ if signs else None,
            )
            if decision.state == "published":
                image = self.images[history.tags[decision.dated]]
                assert image.inputs == inputs and (image.gpu_tested or not gate)
                assert not history.is_withdrawn(image.digest)
                self.let_through.add(image.digest)
            for action in decision.actions:
                yield
                if isinstance(action, Upload):
                    sent = True
                    continue
                if action == Point(CELL, history.tags.get(decision.dated)):
                    assert action.digest in self.signed or not signs
                self.act(action)
            if decision.state != "uploading":
                return

    def roll_back(self, _):
        history = self.history()
        to = self.random.choice([None, None, self.random.choice([None, *history.dated()])])
        with suppress(BadInput):
            plan = backward.plan_return(history, no_tags, to) if to else None
            plan = plan or backward.plan_rollback(history, no_tags)
            for action in (*plan.begin, *plan.actions, *plan.end):
                yield
                self.act(action)


def live_through(seed):
    world, runners, running = World(random.Random(seed)), [Runner(), Runner()], []
    events = [world.edit, world.build, world.test, world.wait, world.publish, world.roll_back]
    for _ in range(80):
        event = world.random.choices(events, [3, 4, 1, 1, 6, 2])[0]
        running += filter(None, [event(world.random.choice(runners))])
        while running and world.random.random() < 0.9:
            job = world.random.choice(running)
            if world.random.random() < 0.04 or next(job, "done") == "done":  # a crash, or its end
                running.remove(job)
    return world


def test_a_moving_tag_names_only_what_passed_and_was_let_through():
    worlds = [live_through(seed) for seed in range(400)]
    assert sum(any(tag.endswith("-withdrawn") for tag in w.tags) for w in worlds) > 100


def test_the_histories_find_a_rollback_that_goes_by_dates(monkeypatch):
    def by_date(history, tag, dated):
        history = history.in_order(history.dated())
        return next(reversed(history[: history.index(dated)]), None)

    monkeypatch.setattr(TagHistory, "_find_previous", by_date)
    with pytest.raises(AssertionError, match="what was held went live"):
        test_a_moving_tag_names_only_what_passed_and_was_let_through()
