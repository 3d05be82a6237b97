"""What coarse bins cost, and what they still give away: `python experiments/coarse_bins.py`.

Each seed rehearses a secure study of scikit-learn's digits, as a table at three sites. Its pooled scores are
compared with scikit-learn's on the predictions that stayed at the sites.

The server then holds the inputs of some test patients, and of as many others from the pools. It asks of each
whether they were tested, and with which diagnosis: first by whether their bins are occupied, and then by
fitting all the suspects at once to every cycle's histograms.
"""

import argparse
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import datasets, metrics

import feal
from feal import engines
from feal.evaluation.coarse import EvaluateCoarsely
from feal.evaluation.series import PROBABILITY_LEVELS
from feal.federation.federation import Federation
from feal.maths import dirichlet
from feal.maths.arrays import Array
from feal.metrics import coarse, ranking
from feal.progress import silent
from feal.storage.folders import RunFolder

Histograms = list[tuple[Array, Array]]
"""Each has the counts of classes × (others, members) × bins, and each sample's bin for each class."""


def rehearse(experiment: feal.Experiment, out: Path) -> tuple[pd.DataFrame, Histograms]:
    """Give the last model's predictions for all samples, and every cycle's histograms of probability."""
    tally, heard, found = Federation.tally, [], []

    def listening(self, statistic, requests, *arguments):  # type: ignore[no-untyped-def]
        total, own = tally(self, statistic, requests, *arguments)
        if isinstance(request := next(iter(requests.values())), EvaluateCoarsely):
            heard.append((request, total))
        return total, own

    for cycle in range(1, experiment.query.cycles + 1):
        with mock.patch.object(Federation, "tally", listening):
            engines.execute(experiment, out, silent, cycle)
        (request, total), predicted = heard[-1], feal.load(out).predict(experiment.data.source)
        delivered = predicted.filter(like="probability_").to_numpy()
        for variant, omega in request.variants().items():
            p = delivered if omega or not request.omega else dirichlet.mean(delivered / request.omega)
            levels = np.minimum(ranking.position(p) * PROBABILITY_LEVELS, PROBABILITY_LEVELS - 1).astype(int)
            names = [f"class/{c}" for c in range(p.shape[1])]
            places = [coarse.bins(levels[:, c], request.edges[variant][name]) for c, name in enumerate(names)]
            found.append(
                (np.stack([total[f"{variant}/bins/{name}"] for name in names]), np.transpose(places))
            )
    return predicted, found


def errors(run: RunFolder, tested: pd.DataFrame) -> dict[str, float]:
    record, p = run.cycles()[-1], tested.filter(like="probability_").to_numpy()
    truth = tested.label.astype(str).to_numpy()[:, None] == np.array(run.run().agreed.classes)
    is_wrong, doubt = (
        tested.label != tested.prediction,
        dirichlet.epistemic(tested.filter(like="alpha_").to_numpy()),
    )
    false, true, _ = metrics.roc_curve(is_wrong, doubt, drop_intermediate=False)
    gaps = (p.max(axis=1) - ~is_wrong).groupby(np.ceil(10 * p.max(axis=1))).sum()
    exact = {
        "auroc": metrics.roc_auc_score(truth, p),
        "average_precision": metrics.average_precision_score(truth, p),
        "ece": gaps.abs().sum() / len(p),
        "auroc_errors": metrics.roc_auc_score(is_wrong, doubt),
        "aupr_errors": metrics.average_precision_score(is_wrong, doubt),
        "fpr95_errors": false[np.argmax(true >= 0.95)],
    }
    scores = {score.metric: score.value for score in record.scores if not score.site}
    bounds = record.diagnostics[-1].error_bounds
    found = {f"error of {name}": abs(scores[name] - value) for name, value in exact.items()}
    return found | {f"bound of {name}": bounds[name] for name in exact}


def cells_of(histograms: Histograms, suspects: Array) -> tuple[sparse.csr_array, Array]:
    """Give the cells × (suspects × diagnoses) that each guess would add to, and the cells' counts."""
    blocks = []
    for counts, places in histograms:
        classes = np.arange(len(counts))
        at = classes, np.eye(len(classes), dtype=int), places[suspects, None]
        cells = np.ravel_multi_index(np.broadcast_arrays(*at), counts.shape).ravel()
        guesses = np.arange(len(cells)) // len(classes)
        blocks.append(
            sparse.csr_array((np.ones(len(cells)), (cells, guesses)), (counts.size, guesses[-1] + 1))
        )
    return sparse.vstack(blocks).tocsr(), np.concatenate([counts.ravel() for counts, _ in histograms])


def fitted(cells: sparse.csr_array, counts: Array, prior: Array) -> Array:
    """Weigh each suspect's diagnoses so that they add up to the counts, by Richardson and Lucy's steps."""
    weights, back = prior**2 / (2 * (prior**2).sum(axis=1, keepdims=True)) + 1e-4, cells.T.tocsr()
    for _ in range(300):
        ratios = back @ (counts / np.maximum(cells @ weights.ravel(), 1e-9)) / back.sum(axis=1)
        weights *= ratios.reshape(weights.shape) ** 1.9  # The power hastens them.
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
    return np.asarray(weights)


def attacks(
    histograms: Histograms, predicted: pd.DataFrame, labels: pd.Series, seed: int
) -> dict[str, float]:
    """Give the AUROC with which each attack tells the tested suspects from the others. 0.5 is guessing."""
    rng, truth = np.random.default_rng(seed), predicted.id.astype(str).map(labels).to_numpy()
    is_tested, p, found = ~np.isnan(truth), predicted.filter(like="probability_").to_numpy(), {}
    for share in 0.1, 0.5, 1:
        size = round(share * is_tested.sum())
        suspects = np.concatenate([rng.choice(np.flatnonzero(is_tested == k), size, False) for k in (0, 1)])
        cells, counts = cells_of(histograms, suspects)
        possible = (cells.T @ (counts == 0) == 0).reshape(len(suspects), -1)
        weights = fitted(cells, share * counts, p[suspects])
        for name, belief in {"occupancy": possible.any(axis=1), "fit": weights.sum(axis=1)}.items():
            found[f"{name}, holding {share:.0%}"] = metrics.roc_auc_score(is_tested[suspects], belief)
    missed = is_tested[suspects] & (p[suspects].argmax(axis=1) != truth[suspects])
    found["the model's mistakes that the last fit corrects"] = (weights.argmax(axis=1) == truth[suspects])[
        missed
    ].mean()
    return found


def study(settings: dict[str, object], seed: int, out: Path) -> dict[str, float]:
    predicted, histograms = rehearse(feal.Experiment.load(None, settings | {"seed": seed}), out)
    rows = pd.concat(pd.read_csv(file, dtype={"id": str}) for file in out.glob("sites/*/predictions.csv"))
    tested = rows[rows.cycle == rows.cycle.max()]
    sizes = np.concatenate([counts.sum(axis=1).ravel() for counts, _ in histograms])
    found = {
        "tested": len(tested),
        "smallest bin": sizes[sizes > 0].min(),
        "median bin": np.median(sizes[sizes > 0]),
    }
    recovered = attacks(histograms, predicted, tested.set_index("id").label, seed)
    return found | errors(RunFolder(out), tested) | recovered


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--cycles", type=int, default=5)
    given = parser.parse_args()
    chosen = {"data.sites": 3, "privacy.secure": True, "query.cycles": given.cycles}
    with tempfile.TemporaryDirectory() as folder:
        source, digits = Path(folder, "digits.csv"), datasets.load_digits(as_frame=True)
        digits.data.assign(label=digits.target).to_csv(source, index_label="id")
        results = [
            study(chosen | {"data.source": source}, seed, Path(folder, str(seed))) for seed in given.seeds
        ]
    print(pd.DataFrame(results).agg(["mean", "min", "max"]).T.round(3).to_string())
