"""scikit-learn's SVC, fitted to all the labels that each run of the study `digits` acquired.

    python experiments/studies.py DATA digits
    python experiments/svc.py

It is fitted with its defaults and with balanced classes. The scores are saved in experiments/results, as
digits-svc.csv.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import SVC

from feal import data
from feal.schema import agree
from feal.storage.folders import RunFolder

STUDY = Path("runs/studies/digits")
CLASS_WEIGHTS = {"plain": None, "balanced": "balanced"}


def scores(run: Path) -> pd.DataFrame:
    """Rows as in a study's results, with the pooled UAR of each SVC."""
    experiment = RunFolder(run).run().experiment
    sites = data.federate(data.load(experiment.data), experiment.data, experiment.seed)
    schema, parts = agree({name: site.summary() for name, site in sites.items()}), []
    for name, site in sites.items():
        ids = pd.read_csv(run / "sites" / name / "labels.csv", dtype=str).id
        rows, tested = np.flatnonzero(np.isin(site.pool.ids, ids)), np.arange(len(site.test))
        labelled = site.pool.batch(rows, schema).flatten(1), site.pool_truth.targets(rows, schema)
        test = site.test.batch(tested, schema).flatten(1), site.test_truth.targets(tested, schema)
        parts.append([*labelled, *test])
    inputs, labels, test_inputs, truth = map(np.concatenate, zip(*parts, strict=True))
    found = {
        svc: balanced_accuracy_score(
            truth, SVC(class_weight=weights).fit(inputs, labels).predict(test_inputs)
        )
        for svc, weights in CLASS_WEIGHTS.items()
    }
    shared = {"strategy": experiment.query.strategy, "seed": experiment.seed, "labels": len(labels)}
    table = pd.DataFrame([shared | {"svc": svc, "value": value} for svc, value in found.items()])
    return table.assign(metric="uar", site="", calibrated=False)


if __name__ == "__main__":
    if not (runs := sorted(STUDY.glob("trials/*/seed-*"))):
        raise SystemExit(
            f"{STUDY} has no trials. Run the study first: python experiments/studies.py DATA digits"
        )
    file = Path(__file__).parent / "results" / "digits-svc.csv"
    pd.concat(map(scores, runs)).to_csv(file, index=False, float_format="%.5f")
