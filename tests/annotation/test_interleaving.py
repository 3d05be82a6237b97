"""Whatever two readers do, in whatever order, the labels that are trained on are those of a simple model."""

import random
from collections import Counter
from contextlib import suppress

import pytest
from faults import study

import feal
from feal.annotation.labelling import Labelling
from feal.report import status
from feal.storage.folders import RunFolder
from feal.training.trainer import Trainer

READERS, ANSWERS = ("Ann", "Bob"), (*study.CLASSES, None)
DISPUTED = object()


class Model:
    """One sample, by the rules in docs/annotation.md. None is a skip."""

    def __init__(self):
        self.current, self.reviewer, self.said = {}, None, []

    def answer(self, reader, label, verdict=False):
        has_answered = any(who == reader for who, _ in self.said)
        if verdict or (self.reviewer and has_answered and self.label is not DISPUTED):
            self.current, self.reviewer = {}, reader
        elif reader == self.reviewer:
            self.reviewer = None
        self.current[reader] = label
        self.said.append((reader, label))

    @property
    def label(self):
        labels = {label for who, label in self.current.items() if label or who == self.reviewer}
        return DISPUTED if len(labels) > 1 else next(iter(labels), None)


class Stop(BaseException):
    """The process ends in the middle of a cycle."""


class Team:
    """It does things at random to a real run, and tells the model of each."""

    def __init__(self, clinic, rng, monkeypatch):
        self.clinic, self.rng, self.site = clinic, rng, clinic.out / "sites/a"
        self.work, self.models, self.ids, self.sheets = Labelling(self.site), {}, {}, {r: {} for r in READERS}
        self.fitted, self.trained, self.stops, self.seen = None, [], False, Counter()
        fit = Trainer.fit

        def watched(trainer, weights, moments, labelled, pool, config, seed, *rest, **options):
            if self.stops:
                raise Stop
            classes = trainer.runner.schema.classes
            self.trained.append(
                {s: classes[t] for s, t in zip(labelled.samples.ids, labelled.targets, strict=True)}
            )
            return fit(trainer, weights, moments, labelled, pool, config, seed, *rest, **options)

        monkeypatch.setattr(Trainer, "fit", watched)
        self.run()

    @property
    def labels(self):
        return {self.ids[t]: model.label for t, model in self.models.items() if model.label in study.CLASSES}

    def choose(self):
        return self.rng.choice(READERS), self.rng.choice(sorted(self.models)), self.rng.choice(ANSWERS)

    def on_page(self):
        reader, ticket, label = self.choose()
        self.work.answer(ticket, reader, label)
        self.models[ticket].answer(reader, label)

    def go_on(self):
        reader = self.rng.choice(READERS)
        for item in self.work.next(reader, count=3):
            assert not self.models[item.ticket].said
            self.work.answer(item.ticket, reader.upper(), label := self.clinic.truth[item.id])
            self.models[item.ticket].answer(reader, label)

    def review_on_page(self):
        reader, ticket, label = self.choose()
        self.work.answer(ticket, reader, label, settles=True)
        self.models[ticket].answer(reader, label, verdict=True)

    def review_in_the_list(self):
        """A run writes the list, and another takes it away."""
        file = self.site / "queue/review.csv"
        rows = study.read(file) if file.exists() else []
        if row := next((row for row in rows if not row["label"]), None):
            row["label"] = self.rng.choice(study.CLASSES)
            study.write(file, rows)
            self.models[row["ticket"]].answer("the list", row["label"], verdict=True)
            self.seen["listed"] += 1

    def in_a_spreadsheet(self):
        reader, ticket, label = self.choose()
        if (reader, label) not in self.models[ticket].said:
            self.sheets[reader][ticket] = label
            self.save(reader, f"{reader}.csv")
            self.models[ticket].answer(reader, label)

    def save_again(self):
        """An old spreadsheet is sorted, and saved under its name or another. It says nothing new."""
        reader = self.rng.choice(READERS)
        self.save(reader, name := self.rng.choice([f"{reader}.csv", f"copy {self.rng.random()}.csv"]))
        self.seen["stale"] += any(self.models[t].label != label for t, label in self.sheets[reader].items())
        if name.startswith("copy"):
            assert not self.work.problems()
            (self.site / "queue" / name).unlink(missing_ok=True)

    def save(self, reader, name):
        rows = [
            {"ticket": t, "annotator": reader, "label": a or "skip"} for t, a in self.sheets[reader].items()
        ]
        if rows:
            study.write(self.site / "queue" / name, self.rng.sample(rows, len(rows)))

    def restart(self):
        self.work = Labelling(self.site)

    def interrupted_run(self):
        self.stops = True
        try:
            self.run()
        except Stop:
            self.seen["interrupted"] += 1
        self.stops = False

    def run(self):
        self.trained, before = [], RunFolder(self.clinic.out).cycles()
        with suppress(feal.WaitingForLabels):
            study.run(self.clinic.experiment, self.clinic.out)
        cycles = RunFolder(self.clinic.out).cycles()
        assert cycles[: len(before)] == before
        assert bool(self.trained) == (len(cycles) > len(before))
        if self.trained:
            assert all(each == self.labels for each in self.trained)
            self.fitted = {self.ids[t]: self.labels.get(self.ids[t]) for t in self.models}
            self.seen["refitted"] += len(cycles) > self.clinic.experiment.query.cycles
        assert self.clinic.labels() == self.labels
        for row in (row for file in self.site.glob("queue/cycle-*.csv") for row in study.read(file)):
            self.ids[row["ticket"]] = row["id"]
            self.models.setdefault(row["ticket"], Model())

    def check_status(self):
        now, models, labels = status.read(self.clinic.out).sites["a"], self.models.values(), self.labels
        assert now.unanswered == sum(not model.said for model in models)
        assert now.to_review == sum(model.label is DISPUTED for model in models)
        assert now.changed == sum(labels.get(s) != label for s, label in (self.fitted or {}).items())
        self.seen["disputed"] += now.to_review


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(1, 8))])
def test_the_labels_that_are_trained_on_follow_the_rules(seed, clinic_with, monkeypatch):
    settings = {"query.cycles": 2, "query.strategy": "random", "calibration.enabled": False}
    clinic = clinic_with(
        study.rows("a"), settings | {"train.rounds": 1, "query.initial": 8, "query.budget": 3}
    )
    team = Team(clinic, rng := random.Random(seed), monkeypatch)
    in_files = [team.in_a_spreadsheet] * 4 + [team.review_in_the_list] * 2 + [team.save_again] * 2
    others = [team.on_page] * 5 + [team.go_on] * 2 + [team.review_on_page, team.restart]
    was_in_a_file = False
    for _ in range(150):
        step = rng.choice([*in_files, *others, team.run, team.run, team.interrupted_run])
        if was_in_a_file and step in in_files:
            team.work.counts("Ann")  # The page looks, or else two changes to one cell would be one.
        was_in_a_file = step in in_files or (was_in_a_file and step == team.restart)
        step()
        team.check_status()
    team.run()
    assert status.read(clinic.out).changed == 0
    assert all(team.seen[event] for event in ("stale", "disputed", "refitted", "interrupted", "listed")), (
        team.seen
    )
