"""A study's status says who is waited for, what the score is, and how it has grown."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, computed_field

from feal.annotation.answers import Agreement
from feal.annotation.status import AnnotationStatus, site_folders
from feal.report import words
from feal.report.results import Run
from feal.report.table import TEXT, WHOLE, Heading, Table, Value
from feal.storage import store
from feal.storage.folders import RunFolder
from feal.storage.records import CycleRecord
from feal.targets import score_kind

MOST_ROWS = 12
"""Of the learning curve in a terminal."""


class SiteStatus(BaseModel):
    """A site's status counts the samples that wait for its annotators."""

    unanswered: int
    to_review: int = 0
    changed: int = 0
    """The labels that have changed since the last fit."""
    withheld: int = 0
    """The corrections that a centre keeps back, so that the server cannot see one patient's change."""
    agreement: Agreement = Agreement()


class PooledScore(BaseModel):
    """A pooled score is one metric's value on all test sets, with its interval."""

    metric: str
    value: float
    low: float | None
    high: float | None
    """The ends of its 95% interval."""

    def text(self) -> str:
        return f"{self.value:.3f}" + ("" if self.low is None else f" ({self.low:.3f} to {self.high:.3f})")

    def sentence(self) -> str:
        ends = "" if self.low is None else f", with a 95% interval from {self.low:.3f} to {self.high:.3f}"
        return f"{score_kind(self.metric).title} is {self.value:.3f}{ends}."


class Point(BaseModel):
    """A point is one cycle on the learning curve."""

    cycle: int
    labels: int
    scores: list[PooledScore]


class Status(BaseModel):
    """This is what `feal status --json` prints. A real centre's folder knows only of its queue."""

    sites: dict[str, SiteStatus]
    cycles_done: int | None = None
    cycles_planned: int | None = None
    labels: int = 0
    tested: int = 0
    patients: int | None = None
    """Those of the `tested` samples. It is not known of a cycle that an earlier feal ran."""
    disputed: int = 0
    """Audit samples that wait for review, and are not in the scores."""
    scores: list[PooledScore] = Field(default_factory=list)
    caveats: list[str] = Field(default_factory=list)
    curve: list[Point] = Field(default_factory=list)
    secure: bool = False
    """Whether the server has seen only sums over all sites."""
    privacy: list[str] = Field(default_factory=list)
    """What the server does not know, and so cannot show."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def changed(self) -> int:
        return sum(site.changed for site in self.sites.values())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def can_refit(self) -> bool:
        """Whether the run is finished, and its command would fit the model again."""
        return (
            bool(self.changed) and self.cycles_planned is not None and self.cycles_done == self.cycles_planned
        )

    def text(self) -> str:
        said = "\n".join(map(words.printable, self.sentences()))
        return f"{said}\n\n{self._table()}" if len(self.curve) > 1 else said

    def sentences(self) -> list[str]:
        if self.cycles_planned is None:
            return self.waiting() or ["No sample is waiting for a label."]
        labels = words.count(self.labels, "label")
        done = f"{self.cycles_done} of {self.cycles_planned} cycles are done, with {labels}."
        return [done, *self.waiting(), *(self.scored() if self.cycles_done else ()), *self.privacy]

    def waiting(self) -> list[str]:
        said = []
        for name, site in self.sites.items():
            wanted = {"to label": site.unanswered, "to review": site.to_review}
            if parts := [f"{words.count(count, 'sample')} {what}" for what, count in wanted.items() if count]:
                said.append(f"{words.site(name)} has {words.listed(parts)}.")
            if site.withheld:
                said.append(
                    f"{words.site(name)} keeps {words.count(site.withheld, 'correction')} from training, "
                    "until enough patients' labels are new or changed to hide each one."
                )
            if (both := site.agreement).samples:
                kappa = "" if both.kappa is None else f" (κ = {both.kappa:.2f})"
                said.append(
                    f"At {words.site(name)}, two readers agree on {both.agreed} of {both.samples} "
                    f"samples{kappa}."
                )
        if self.changed:
            changed = f"{words.count(self.changed, 'label')} {'has' if self.changed == 1 else 'have'} changed"
            if self.can_refit:
                then = "Run the study's command, or press the page's button, to fit again."
            elif self.cycles_planned is None:
                then = "The study's next cycle uses the change. If it has ended, run its command again."
            else:
                then = "The next cycle uses the change."
            said.append(f"{changed} since the last fit. {then}")
        return said

    def scored(self) -> list[str]:
        if not self.scores and self.secure:
            return ["There is no score, since the sites have too few test or audit labels for one."]
        if not self.scores:
            return ["There is no score, since no site has test or audit labels."]
        return [*map(PooledScore.sentence, self.scores), f"That is on {self.test_set()}.", *self.caveats]

    def test_set(self) -> str:
        samples = words.count(self.tested, "test sample")
        repeat = self.patients is not None and self.patients < self.tested
        return f"{samples} of {words.count(self.patients or 0, 'patient')}" if repeat else samples

    def chart(self) -> dict[str, object] | None:
        """Give the labelling page the learning curve of the first score that has an interval."""
        if len(self.curve) < 2:
            return None
        last = self.curve[-1].scores
        name = next((score for score in last if score.low is not None), last[0]).metric
        points = [
            {"labels": point.labels, "text": score.text(), **score.model_dump(exclude={"metric"})}
            for point in self.curve
            for score in point.scores
            if score.metric == name
        ]
        return {"title": score_kind(name).title, "points": points}

    def _table(self) -> str:
        names = [score.metric for score in self.curve[-1].scores]
        rows: list[list[Value]] = []
        for place in np.unique(np.linspace(0, len(self.curve) - 1, MOST_ROWS).round().astype(int)):
            point = self.curve[place]
            texts = {score.metric: score.text() for score in point.scores}
            rows.append([point.cycle, point.labels, *map(texts.get, names)])
        columns = [Heading("Cycle", WHOLE), Heading("Labels", WHOLE)]
        columns += [Heading(score_kind(name).title, TEXT) for name in names]
        return "The learning curve, with 95% intervals:\n" + Table("", "", "", columns, rows).text()


def read(folder: Path) -> Status:
    is_run = RunFolder(folder).run_file.is_file()
    return of_run(Run.read(folder)) if is_run else Status(sites=_at_hand(folder))


def of_run(run: Run) -> Status:
    folder, query = run.folder, run.record.experiment.query
    told = store.read_json(folder.waiting_file)["unanswered"] if folder.waiting_file.exists() else {}
    sites = {name: SiteStatus(unanswered=count) for name, count in told.items()}
    sites |= _at_hand(folder.path, len(run.cycles)) if query.oracle == "human" else {}
    status = Status(sites=sites, cycles_done=len(run.cycles), cycles_planned=run.record.cycles)
    status.caveats = [*run.caveats, *run.interval_caveats]
    if run.cycles:
        last = run.cycles[-1]
        status.labels, status.tested, status.patients = last.labels, run.pooled_tested, last.patients
        status.disputed, status.scores = run.disputed, _scores(run, last)
        status.secure, status.privacy = run.secure, privacy(run)
        status.caveats += run.binning(score.metric for score in status.scores)
        points = (Point(cycle=c.cycle, labels=c.labels, scores=_scores(run, c)) for c in run.cycles)
        status.curve = [point for point in points if point.scores]
    return status


def privacy(run: Run) -> list[str]:
    """Say what the sites have kept from the server."""
    said = ["Under secure aggregation, the server has class counts only for all sites together."] * run.secure
    if withheld := run.withheld:
        who = (
            "Each site" if len(withheld) == len(run.record.sites) else words.listed(map(words.site, withheld))
        )
        keeps, its = ("keep", "their") if 1 < len(withheld) < len(run.record.sites) else ("keeps", "its")
        covered = f" The pooled scores still count {its} test samples." * bool(run.cycles[-1].tested)
        said.append(f"{who} {keeps} {its} own scores.{covered}")
    if waiting := sum(held.held_back for held in run.cycles[-1].holdings.values()):
        said.append(
            f"The sites hold back {words.count(waiting, 'label')} from training, until enough new ones can "
            "be used together."
        )
    return said


def _scores(run: Run, cycle: CycleRecord) -> list[PooledScore]:
    """List the headline first, and then the others that have an interval."""
    values, intervals, found = run.scores(cycle=cycle.cycle), run.intervals(cycle.cycle), []
    for name in filter(values.__contains__, dict.fromkeys([run.target.headline, *cycle.intervals])):
        low, high = intervals.get(name, (None, None))
        found.append(PooledScore(metric=name, value=values[name], low=low, high=high))
    return found


def _at_hand(folder: Path, fitted: int | None = None) -> dict[str, SiteStatus]:
    found = {name: AnnotationStatus(path, fitted) for name, path in site_folders(folder).items()}
    return {
        name: SiteStatus(
            unanswered=s.unanswered,
            to_review=s.to_review,
            changed=s.changed,
            withheld=s.withheld,
            agreement=s.agreement,
        )
        for name, s in found.items()
    }
