"""How well a study knows its own score: `python experiments/audits.py DATA`, with DATA as for studies.py.

Cells: the test set of each of 10 few-labels models is halved at random 50 times. One half calibrates each
site's 90% prediction sets, and the other judges them. Each model also gets 50 audits of 100 test samples,
drawn with replacement, whose intervals are to hold the scores of the whole test set.

Patients: 300 simulated studies for each design and size, whose true scores are known.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import feal
from feal.maths.arrays import Array, Arrays, summed
from feal.metrics import Metric, Scorer, prediction_sets, ranking
from feal.metrics.classification import Recall

MODELS, DRAWS, AUDIT, COVERAGE, STUDIES = 10, 50, 100, 0.9, 300


def tally(metric: Metric, p: Array, truth: Array, patients: Array | None = None) -> Arrays:
    scorer = Scorer([metric])
    scorer.add(p, truth, np.ones(len(p), bool), patients=patients)
    return scorer.total


def audit(p: Array, truth: Array, rng: np.random.Generator) -> dict[str, bool]:
    whole, drawn = tally(Recall(), p, truth), rng.integers(len(p), size=AUDIT)
    scores, ends = Recall().value(whole, whole), Recall().intervals(tally(Recall(), p[drawn], truth[drawn]))
    return {name: low <= scores[name] <= high for name, (low, high) in ends.items()}


def sets(p: Array, truth: Array, sites: Array, rng: np.random.Generator) -> Iterator[dict[str, object]]:
    """For each site, under its own threshold and under the one for all sites. Each cell is a patient."""
    calibrates, true = rng.permutation(len(p)) < len(p) // 2, p[np.arange(len(p)), truth]
    histograms = tally(ranking.Ranking(), p[calibrates], truth[calibrates])[ranking.HISTOGRAMS]
    pooled = ranking.set_threshold(histograms, len(set(sites)), COVERAGE)
    for site in np.unique(sites):
        known, new = (np.flatnonzero((sites == site) & half) for half in (calibrates, ~calibrates))
        at_site = prediction_sets.threshold(true[known], known, COVERAGE)
        found: dict[str, object] = {"site": site, "labels": len(known), "claims": at_site is not None}
        for name, least in {"site's": at_site, "pooled": pooled}.items():
            if least is not None and len(new):
                inside = p[new] >= np.minimum(least, p[new].max(axis=1, keepdims=True))
                found[f"{name} coverage"] = inside[np.arange(len(new)), truth[new]].mean()
                found[f"{name} classes"] = inside.sum(axis=1).mean()
        yield found


def cells(data: Path, scratch: Path) -> None:
    audits, covered = [], []
    for seed in range(MODELS):
        settings = {"data.source": data / "wbc_4sources", "query.budget": 15, "seed": seed}
        out = feal.run(feal.Experiment.load("few-labels", settings), scratch / str(seed)).out
        files = sorted(out.glob("sites/*/predictions.csv"))
        rows = pd.concat(pd.read_csv(file).assign(site=file.parent.name) for file in files).query(
            "cycle == 4"
        )
        columns, rng = rows.filter(like="probability_"), np.random.default_rng(seed)
        p, truth = columns.to_numpy(), columns.columns.get_indexer("probability_" + rows.label)
        for _ in range(DRAWS):
            audits.append(audit(p, truth, rng))
            covered += sets(p, truth, rows.site.to_numpy(), rng)
    print("95% intervals that hold the score", pd.DataFrame(audits).mean().round(3).to_string(), sep="\n")
    print(pd.DataFrame(covered).groupby("site").mean().round(3).to_string(), flush=True)
    model = feal.load(scratch / "0")
    for name in "cifar10_ood", "wbc_4sources":
        print(f"share of {name} abstained on  {model.predict(data / name).abstain.mean():.3f}")


class Design(NamedTuple):
    """Each patient's recall is drawn from a Beta distribution with this mean and intraclass correlation."""

    patients: int = 40
    recall: float = 0.8
    correlation: float = 0.5
    unequal: bool = False
    mixed: bool = False
    """Whether a patient's samples are of all three classes, and not of one."""


DESIGNS = {
    "40 patients": Design(),
    "9 patients": Design(patients=9),
    "weak correlation": Design(correlation=0.02),
    "strong correlation": Design(correlation=0.95),
    "unequal sizes": Design(unequal=True),
    "mixed classes": Design(mixed=True),
    "near 1": Design(recall=0.97, correlation=0.8),
}


def study(design: Design, size: int, rng: np.random.Generator) -> dict[str, tuple[float, float]]:
    """The intervals from the summed tallies of three sites."""
    count, spread = design.patients, 1 / design.correlation - 1
    sizes = rng.geometric(1 / size, count) if design.unequal else np.full(count, size)
    patients = np.arange(count).repeat(sizes)
    truth = rng.integers(3, size=len(patients)) if design.mixed else patients % 3
    recalls = rng.beta(design.recall * spread, (1 - design.recall) * spread, count)
    p = np.eye(3)[(truth + (rng.random(len(truth)) > recalls[patients])) % 3]
    at = (patients * 3 // count == site for site in range(3))
    return Recall().intervals(summed(tally(Recall(), p[rows], truth[rows], patients[rows]) for rows in at))


def simulations() -> None:
    rng = np.random.default_rng(0)
    found = [
        (name, size, metric, low <= design.recall <= high, high - low)
        for name, design in DESIGNS.items()
        for size in (1, 10, 30)
        for _ in range(STUDIES)
        for metric, (low, high) in study(design, size, rng).items()
    ]
    table = pd.DataFrame(found, columns=["design", "samples", "metric", "held", "width"])
    means = table.pivot_table(["held", "width"], "design", ["metric", "samples"], sort=False)
    print(means.round(3).to_string(), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    source = parser.parse_args().data
    simulations()
    with tempfile.TemporaryDirectory() as folder:
        cells(source, Path(folder))
