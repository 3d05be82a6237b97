"""This table compares each site's score and labels in the federation with those of training by itself."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feal.report import closing, statistics, words
from feal.report.results import Benchmark, Curve, Run, dealt_anew, mean_curve
from feal.report.statistics import Difference, Estimate
from feal.report.table import TEXT, WHOLE, Heading, Table, Value

BySeed = dict[int, Run]
MEAN = "the mean of the sites"


@dataclass(frozen=True)
class Joining:
    """This holds the trials whose experiments differ only in `train.sharing`."""

    name: str
    runs: Mapping[str, BySeed]

    @property
    def _example(self) -> Run:
        return next(iter(self.runs["federated"].values()))

    @cached_property
    def _rows(self) -> dict[str, list[str]]:
        """The sites behind each row. Sites that each seed deals anew have a single row together."""
        sites = list(self._example.record.sites)
        return {MEAN: sites} if dealt_anew(self.runs["federated"].values()) else {s: [s] for s in sites}

    def _curves(self, sharing: str, row: str) -> Iterator[tuple[int, list[Curve]]]:
        """Give each seed with the curves of those of the row's sites that have a final score."""
        for seed, run in self.runs.get(sharing, {}).items():
            if tested := [site for site in run.site_finals() if site in self._rows[row]]:
                yield seed, [run.curve(site, by_site_labels=True) for site in tested]

    def _finals(self, sharing: str, row: str) -> dict[int, float]:
        curves = self._curves(sharing, row)
        return {seed: float(np.mean([curve.scores[-1] for curve in each])) for seed, each in curves}

    @cached_property
    def gains(self) -> dict[str, Difference]:
        """The sites are one family of tests."""
        pairs = {row: (self._finals("federated", row), self._finals("local", row)) for row in self._rows}
        return statistics.family(pairs, self._example.metric.direction)

    def labels(self, site: str) -> tuple[float, float | None]:
        """Give the labels that a site spent by itself, and those that match its score when federated."""
        both = [dict(self._curves(sharing, site)) for sharing in ("local", "federated")]
        seeds = sorted(both[0].keys() & both[1].keys())
        local, joined = (mean_curve([curve for seed in seeds for curve in each[seed]]) for each in both)
        direction = self._example.metric.direction
        return float(local.labels[-1]), statistics.labels_to_reach(*joined, local.scores[-1], direction)

    def table(self, number: int) -> Table:
        ways = {"local": "Alone", "federated": "Federated", "central": "All data pooled"}
        ways = {sharing: title for sharing, title in ways.items() if sharing in self.runs}
        rows: list[list[Value]] = []
        for site, gain in self.gains.items():
            spent, needed = self.labels(site)
            scores = [Estimate.over(self._finals(sharing, site)) for sharing in ways]
            match = "not reached" if needed is None else needed
            rows.append([site, *scores, *closing.difference_cells(gain), spent, match])
        return Table(
            f"joining-{number}",
            f"Was joining worth it? {self.name}",
            f"Each site's final {self._example.metric.title} on its own test set, and its gain from "
            "joining, paired by seed. Labels to match is how many of its own labels the site needs in the "
            "federation to reach its final score alone, on the mean curve. It cannot be less than the first "
            "batch, and has no test.",
            [
                Heading("Site", TEXT),
                *map(Heading, ways.values()),
                *closing.difference_columns("Gain"),
                Heading("Labels alone", WHOLE),
                Heading("Labels to match", WHOLE),
            ],
            rows,
            tones={(r, len(ways) + 3): gain.sign for r, gain in enumerate(self.gains.values())},
        )

    def sentence(self) -> str:
        outcomes = {1: "helps {}", -1: "harms {}", 0: "makes no difference that these seeds can tell for {}"}
        said = [
            wording.format(words.listed(sites))
            for sign, wording in outcomes.items()
            if (sites := [words.site(site) for site, gain in self.gains.items() if gain.sign == sign])
        ]
        return f"With {self.name}, joining the federation {'; it '.join(said)}."


def found(benchmark: Benchmark) -> Iterator[Joining]:
    alike: dict[str, dict[str, BySeed]] = {}
    names: dict[str, str] = {}
    for setting, by_name in benchmark.finished.items():
        for name, runs in by_name.items():
            experiment = next(iter(runs.values())).record.experiment
            key = experiment.model_dump_json(exclude={"seed": True, "train": {"sharing"}})
            alike.setdefault(key, {})[experiment.train.sharing] = runs
            if experiment.train.sharing == "federated":
                rest = setting.replace("train.sharing = federated", "").split(", ")
                names[key] = ", ".join(filter(None, [name, *rest]))
    for key, name in names.items():
        if (joining := Joining(name, alike[key])).gains:
            yield joining
