"""This table compares each site's score and labels in the federation with those of training by itself."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feal.report import closing, statistics, words
from feal.report.results import Benchmark, Curve, Run, dealt_anew, stacked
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

    def _tested(self, run: Run, row: str) -> list[str]:
        finals = run.site_finals()
        return [site for site in self._rows[row] if site in finals]

    def _finals(self, sharing: str, row: str) -> dict[int, float]:
        return {
            seed: float(np.mean([run.scores(site)[run.headline] for site in tested]))
            for seed, run in self.runs.get(sharing, {}).items()
            if (tested := self._tested(run, row))
        }

    def _mean_curve(self, sharing: str, row: str, seeds: list[int]) -> Curve:
        runs = [self.runs[sharing][seed] for seed in seeds]
        curves = [run.curve(site, by_site_labels=True) for run in runs for site in self._tested(run, row)]
        return Curve(*np.mean(stacked(curves), axis=1))

    @cached_property
    def gains(self) -> dict[str, Difference]:
        """The sites are one family of tests."""
        pairs = {row: (self._finals("federated", row), self._finals("local", row)) for row in self._rows}
        return statistics.family(pairs, self._example.metric.direction)

    def labels(self, site: str) -> tuple[float, float | None]:
        """Give the labels that a site spent by itself, and those that match its score when federated."""
        seeds = sorted(self._finals("federated", site).keys() & self._finals("local", site).keys())
        local, joined = (self._mean_curve(sharing, site, seeds) for sharing in ("local", "federated"))
        direction = self._example.metric.direction
        return float(local.labels[-1]), statistics.labels_to_reach(*joined, local.scores[-1], direction)

    def table(self, number: int) -> Table:
        ways = {"local": "Alone", "federated": "Federated", "central": "All data pooled"}
        ways = {sharing: title for sharing, title in ways.items() if sharing in self.runs}
        rows: list[list[Value]] = []
        for site, gain in self.gains.items():
            finals = [list(self._finals(sharing, site).values()) for sharing in ways]
            spent, needed = self.labels(site)
            scores = [Estimate.of(values) if values else None for values in finals]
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
