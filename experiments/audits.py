"""How well a study knows its own score: `python experiments/audits.py DATA`, with DATA as for studies.py.

Each of 10 few-labels models of the cells gets 20 audits of 100 test samples, and is judged on the others.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import feal
from feal.metrics import ranking
from feal.metrics.classification import Recall

MODELS, AUDITS, SIZE = 10, 20, 100


def audit(rows: pd.DataFrame, rng: np.random.Generator) -> dict[str, float]:
    """`rows` are the sites' test predictions."""
    p = rows.filter(like="probability_")
    truth, p = p.columns.get_indexer("probability_" + rows.label), p.to_numpy()
    drawn, rest = np.split(rng.permutation(len(rows)), [SIZE])
    low, high = Recall().intervals(Recall().tally(p[drawn], truth[drawn]))["accuracy"]
    histograms = ranking.Ranking().tally(p[drawn], truth[drawn])[ranking.HISTOGRAMS]
    threshold = ranking.set_threshold(histograms, rows.site.iloc[drawn].nunique(), 0.9)
    sets = p[rest] >= np.minimum(threshold, p[rest].max(axis=1, keepdims=True))
    return {
        "95% intervals that hold the accuracy": float(
            low <= np.mean(p[rest].argmax(axis=1) == truth[rest]) <= high
        ),
        "90% sets that hold the class": sets[np.arange(len(rest)), truth[rest]].mean(),
        "classes in a set": sets.sum(axis=1).mean(),
    }


def main(data: Path, scratch: Path) -> None:
    found = []
    for seed in range(MODELS):
        settings = {"data.source": data / "wbc_4sources", "query.budget": 15, "seed": seed}
        out = feal.run(feal.Experiment.load("few-labels", settings), scratch / str(seed)).out
        kept = [
            pd.read_csv(file).assign(site=file.parent.name)
            for file in sorted(out.glob("sites/*/predictions.csv"))
        ]
        rows, rng = pd.concat(kept).query("cycle == 4"), np.random.default_rng(seed)
        found += [audit(rows, rng) for _ in range(AUDITS)]
    print(pd.DataFrame(found).mean().round(3).to_string())
    model = feal.load(scratch / "0")
    for name in "cifar10_ood", "wbc_4sources":
        print(f"share of {name} abstained on  {model.predict(data / name).abstain.mean():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args().data, Path(folder))
