"""Where a study stands: who is waited for, the score, and whether more labels will help."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from feal.annotation.readers import Agreement
from feal.annotation.standing import Standing, site_folders
from feal.report import words
from feal.report.metrics import Metric
from feal.report.results import Run
from feal.storage import store
from feal.storage.records import CycleRecord, RunFolder

Advice = Literal["more", "enough", "unknown"]
SETTLED = 0.94
"""The κ from which more labels are not expected to help. docs/results.md has how often that is wrong."""
_ADVICE = {
    "more": "More labels are likely to help.",
    "enough": "The predictions have settled, so more labels are unlikely to help much.",
}


class SiteStatus(BaseModel):
    unanswered: int
    to_review: int = 0
    agreement: Agreement = Agreement()


class Score(BaseModel):
    metric: str
    value: float
    low: float | None
    high: float | None
    """The ends of its 95% interval."""


class Status(BaseModel):
    """`feal status --json`. A real centre's folder knows of its own queue alone."""

    sites: dict[str, SiteStatus]
    cycles_done: int | None = None
    cycles_planned: int | None = None
    labels: int = 0
    tested: int = 0
    scores: list[Score] = Field(default_factory=list)
    changed: float | None = None
    kappa: float | None = None
    advice: Advice = "unknown"

    def sentences(self) -> list[str]:
        done = [
            f"{self.cycles_done} of {self.cycles_planned} cycles are done, with "
            f"{words.count(self.labels, 'label')}."
        ]
        if self.cycles_planned is None:
            return self.waiting() or ["No sample is waiting for a label."]
        return [*done, *self.waiting(), *(self.scored() + self.prospects() if self.cycles_done else ())]

    def waiting(self) -> list[str]:
        said = []
        for name, site in self.sites.items():
            wanted = {"to label": site.unanswered, "to review": site.to_review}
            if parts := [f"{words.count(count, 'sample')} {what}" for what, count in wanted.items() if count]:
                said.append(f"{words.site(name)} has {words.listed(parts)}.")
            if (both := site.agreement).samples:
                kappa = "" if both.kappa is None else f" (κ = {both.kappa:.2f})"
                said.append(
                    f"At {words.site(name)}, two readers agree on {both.agreed} of {both.samples} "
                    f"samples{kappa}."
                )
        return said

    def scored(self) -> list[str]:
        return [
            f"{Metric.named(score.metric).title} is {score.value:.3f}"
            + (
                "."
                if score.low is None
                else f", with a 95% interval from {score.low:.3f} to {score.high:.3f}."
            )
            for score in self.scores
        ] or ["There is no score, since no site has test or audit labels."]

    def prospects(self) -> list[str]:
        if self.changed is None:
            return []
        changed = f"The last cycle changed {self.changed:.1%} of the predictions (κ = {self.kappa:.2f})."
        is_split = (self.advice == "enough") != ((self.kappa or 0) >= SETTLED)
        before = f" The cycle before changed {'fewer' if self.advice == 'enough' else 'more'}." * is_split
        return [f"{changed}{before} {_ADVICE[self.advice]}"]


def advice(cycles: list[CycleRecord]) -> Advice:
    """By the mean κ of the last two cycles, since one can be high by chance."""
    kappas = [cycle.kappa for cycle in cycles[-2:] if cycle.kappa is not None]
    if not kappas or cycles[-1].kappa is None:
        return "unknown"
    return "enough" if sum(kappas) / len(kappas) >= SETTLED else "more"


def read(folder: Path) -> Status:
    return (
        of_run(Run.read(folder)) if RunFolder(folder).run_file.is_file() else Status(sites=_at_hand(folder))
    )


def of_run(run: Run) -> Status:
    folder, query = run.folder, run.record.experiment.query
    told = store.read_json(folder.waiting_file)["unanswered"] if folder.waiting_file.exists() else {}
    sites = {name: SiteStatus(unanswered=count) for name, count in told.items()}
    sites |= _at_hand(folder.path) if query.oracle == "human" else {}
    status = Status(
        sites=sites, cycles_done=len(run.cycles), cycles_planned=query.cycles, advice=advice(run.cycles)
    )
    if run.cycles:
        last, scores = run.cycles[-1], run.scores()
        status.labels, status.changed, status.kappa = last.labels, last.changed, last.kappa
        status.tested = sum(map(run.tested, run.site_finals()))
        for name in filter(scores.__contains__, dict.fromkeys([run.task.headline, *last.intervals])):
            low, high = last.intervals.get(name, (None, None))
            status.scores.append(Score(metric=name, value=scores[name], low=low, high=high))
    return status


def _at_hand(folder: Path) -> dict[str, SiteStatus]:
    found = {name: Standing(path) for name, path in site_folders(folder).items()}
    return {
        name: SiteStatus(
            unanswered=len(own.unanswered), to_review=len(own.to_review), agreement=own.readers.agreement
        )
        for name, own in found.items()
    }
