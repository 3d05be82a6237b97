"""Class-balanced logistic regression on the splits of the studies `ecg` and `ecg-ucr`.

    python experiments/logistic.py DATA

DATA is as for studies.py. The scores are saved in experiments/results, as STUDY-logistic.csv.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score

from feal import Experiment, data
from feal.maths.arrays import Array
from feal.methods.hybrid_edl.oversampling import balanced
from feal.models import runtime
from feal.schema import agree
from feal.training.augment import augment

HERE = Path(__file__).parent
INVERSE_PENALTY = 0.1


def predictions(site: data.SiteData, seed: int) -> tuple[Array, Array]:
    """The true and predicted test labels, from a fit to one oversampled and stretched epoch."""
    schema = agree({"": site.summary()})
    labels = site.pool_truth.targets(np.arange(len(site.pool)), schema)
    rows, tested = balanced(labels, np.random.default_rng(seed), cap=2), np.arange(len(site.test))
    with runtime.seeded(seed):
        inputs, targets = augment(site.pool.batch(rows, schema), torch.from_numpy(labels[rows]), ["stretch"])
    model = LogisticRegression(C=INVERSE_PENALTY, tol=1e-3, max_iter=500).fit(inputs.flatten(1), targets)
    return site.test_truth.targets(tested, schema), model.predict(site.test.batch(tested, schema).flatten(1))


def scores(experiment: Experiment, seeds: Iterable[int]) -> pd.DataFrame:
    """Rows as in a study's results, for an experiment with one site."""
    dataset, rows = data.load(experiment.data), []
    for seed in seeds:
        (site,) = data.federate(dataset, experiment.data, seed).values()
        truth, predicted = predictions(site, seed)
        largest_first = pd.Series(truth).value_counts().index
        recalls = recall_score(truth, predicted, labels=largest_first, average=None)
        found = {
            "accuracy": np.mean(truth == predicted),
            "uar": recalls.mean(),
            "minority_recall": recalls[1:].mean(),
        }
        rows += [{"seed": seed, "metric": metric, "value": value} for metric, value in found.items()]
    return pd.DataFrame(rows).assign(site="", calibrated=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    source = str(parser.parse_args().data / "ucr/ECG5000")
    drawn = Experiment.load(HERE / "ecg5000_hybrid_edl.toml", {"data.source": source})
    given = drawn.updated({"data.split": "auto", "data.test_split": "train"})
    for study, table in ("ecg", scores(drawn, range(20))), ("ecg-ucr", scores(given, range(10))):
        table.to_csv(HERE / "results" / f"{study}-logistic.csv", index=False, float_format="%.5f")
