"""Scores from coarse sums: their errors, where a centre's own stay, and what the server can recover."""

import made_up
import numpy as np
import pandas as pd
import pytest
from evaluation.test_detection import SCORES, exactly, predicted
from faults import study
from sklearn import metrics as sk

import feal
from feal.config.policy import Policy
from feal.evaluation.coarse import EvaluateCoarsely
from feal.evaluation.fine import Evaluate
from feal.evaluation.series import PROBABILITY_LEVELS
from feal.federation.federation import Federation
from feal.federation.messages import Failure
from feal.metrics import coarse, ranking
from feal.storage.folders import RunFolder

pytestmark = pytest.mark.xdist_group("coarse")
SETTINGS = {"query.cycles": 1, "query.budget": 40, "train.rounds": 6, "train.learning_rate": 0.02}
SECURE = {"privacy.secure": True}


def overheard(source, out, settings, meddle=study.faithfully):
    """Run a study. Gives its folder, and the last request of the evaluation with the sum that it brought."""
    heard, tally = [], Federation.tally

    def listening(self, statistic, requests, *arguments, **options):
        total, own = tally(self, statistic, requests, *arguments, **options)
        heard.append((requests["s0"], {name: array.copy() for name, array in total.items()}))
        return total, own

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Federation, "tally", listening)
        study.run_through(
            meddle, feal.Experiment.load(None, made_up.quick({"data.source": source} | settings)), out
        )
    return RunFolder(out), *heard[-1]


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """231 test patients, and as many outsiders who are like them."""
    folder = tmp_path_factory.mktemp("people")
    table = pd.read_csv(made_up.table(folder, rows=1540, shares=(0.5, 0.3, 0.2), apart=1.2))
    outsiders = table.index[table.split == "test"][231:]
    table.drop(outsiders).to_csv(folder / "study.csv", index=False)
    table.loc[outsiders, list("uvwxyz")].mul(0.4).to_csv(folder / "far.csv", index=False)
    return folder, table[table.split == "test"].assign(is_tested=lambda rows: ~rows.index.isin(outsiders))


@pytest.fixture(scope="module")
def rehearsal(people):
    folder, _ = people
    return overheard(
        folder / "study.csv", folder / "secure", SETTINGS | SECURE | {"data.ood.far": str(folder / "far.csv")}
    )


def probabilities(run, suspects):
    return feal.load(run.path).predict(suspects[list("uvwxyz")]).filter(like="probability_").to_numpy()


def recovered(counts, places, suspects):
    """Count the test patients, and the outsiders, whom the histograms convict, with the right diagnosis.

    `counts` is classes × (others, members) × bins, and `places` has each suspect's bin for each class. A
    diagnosis fits a suspect if it finds every one of the suspect's cells occupied.
    """
    classes = np.arange(len(counts))
    fits = np.stack(
        [(counts[classes, (classes == c).astype(int), places] > 0).all(axis=1) for c in classes], axis=1
    )
    truth = suspects.label.to_numpy()[:, None] == np.char.add("c", classes.astype(str))
    is_convicted = (fits == truth).all(axis=1)
    return is_convicted[suspects.is_tested].sum(), is_convicted[~suspects.is_tested].sum()


def test_fine_histograms_give_away_who_was_tested_and_their_diagnosis(people):
    folder, suspects = people
    run, request, total = overheard(folder / "study.csv", folder / "plain", SETTINGS)
    counts = total[f"{[*request.variants()][-1]}/{ranking.HISTOGRAMS}"][:, 0]
    places = (ranking.position(probabilities(run, suspects)) * counts.shape[-1]).astype(int)
    tested, outsiders = recovered(counts, places, suspects)
    assert tested >= 200
    assert outsiders <= 10


def test_the_same_recovery_fails_on_coarse_histograms(people, rehearsal):
    (_, suspects), (run, request, total) = people, rehearsal
    assert isinstance(request, EvaluateCoarsely)
    variant, names = [*request.variants()][-1], [f"class/{c}" for c in range(3)]
    counts = np.stack([total[f"{variant}/bins/{name}"] for name in names])
    levels = (ranking.position(probabilities(run, suspects)) * PROBABILITY_LEVELS).astype(int).T
    places = np.transpose(
        [coarse.bins(at, request.edges[variant][n]) for at, n in zip(levels, names, strict=True)]
    )
    tested, outsiders = recovered(counts, places, suspects)
    assert tested - outsiders <= 20
    sizes = counts.sum(axis=1)
    assert sizes[sizes > 0].min() >= 2 * coarse.GROUP
    assert sizes.sum(axis=1).tolist() == [231] * 3


def test_no_sum_holds_a_real_number_that_the_patients_probabilities_made(rehearsal):
    _, _, total = rehearsal
    assert not [name for name, array in total.items() if (array % 1).any() and not name.endswith("/groups")]


def test_the_pooled_scores_are_within_their_bounds_and_the_counts_are_exact(rehearsal):
    run, rows = rehearsal[0], predicted(rehearsal[0])
    record, p = run.cycles()[-1], rows.filter(like="probability_").to_numpy()
    truth, is_wrong = pd.get_dummies(rows.label), rows.label != rows.prediction
    gaps = (p.max(axis=1) - ~is_wrong).groupby(np.ceil(10 * p.max(axis=1))).sum()
    detection = exactly(SCORES["differential-entropy"](rows.filter(like="alpha_").to_numpy()), is_wrong)
    wanted = dict(zip(("auroc_errors", "aupr_errors", "fpr95_errors"), detection, strict=True))
    wanted |= {"auroc": sk.roc_auc_score(truth, p), "average_precision": sk.average_precision_score(truth, p)}
    wanted["ece"] = gaps.abs().sum() / len(rows)
    bounds = record.diagnostics[-1].error_bounds
    assert bounds.keys() == wanted.keys() | {"auroc_far", "aupr_far", "fpr95_far"}
    for name, value in wanted.items():
        assert abs(made_up.pooled(run, name) - value) <= min(bounds[name], 0.01 if "auroc" in name else 0.06)
    assert made_up.pooled(run, "uar") == pytest.approx(
        sk.balanced_accuracy_score(rows.label, rows.prediction)
    )
    assert record.intervals["uar"][0] < made_up.pooled(run, "uar") < record.intervals["uar"][1]
    assert record.tested == 231


def test_the_sets_cover_and_the_model_abstains_about_as_often_as_asked(people, rehearsal):
    (folder, suspects), run = people, rehearsal[0]
    model, tested = feal.load(run.path), suspects[suspects.is_tested]
    sets = model.predict(tested[list("uvwxyz")]).prediction_set
    assert 0.9 <= np.mean([label in inside for label, inside in zip(tested.label, sets, strict=True)]) < 0.98
    pool = pd.read_csv(folder / "study.csv").query("split == 'train'")
    assert model.predict(pool[list("uvwxyz")]).abstain.mean() == pytest.approx(0.05, abs=0.02)
    assert not run.model()[0].regions


def test_a_centres_exact_scores_are_in_its_folder_and_not_at_the_server(rehearsal):
    run = rehearsal[0]
    assert {score.site for score in run.cycles()[-1].scores} == {""}
    rows, kept = predicted(run, "s1"), pd.read_csv(run.site("s1") / "scores.csv")
    scores = kept.groupby("metric").value.last()
    assert scores["accuracy"] == pytest.approx((rows.label == rows.prediction).mean())
    assert scores["auroc"] == pytest.approx(
        sk.roc_auc_score(pd.get_dummies(rows.label), rows.filter(like="probability_"))
    )
    wanted = exactly(
        SCORES["differential-entropy"](rows.filter(like="alpha_").to_numpy()), rows.label != rows.prediction
    )
    assert scores[["auroc_errors", "aupr_errors", "fpr95_errors"]].tolist() == pytest.approx(wanted)


@pytest.mark.parametrize("kind", study.quick_first(["table", "labels", "masks"]))
def test_only_a_consenting_centres_scores_arrive_and_none_sends_fine_bins(tmp_path, kind):
    settings, refusals = SECURE | {"query.budget": 6, "metrics": [sk.hamming_loss]}, []
    if kind == "masks":
        source, settings = made_up.pictures(tmp_path, 60, masks=True), SECURE | {"query.budget": 6}
        pd.read_csv(source).assign(site=[f"s{i % 3}" for i in range(60)]).to_csv(source, index=False)
        settings |= {"model.width": 2, "train.rounds": 1, "query.cycles": 1}
    else:
        source = made_up.table(tmp_path) if kind == "table" else made_up.findings(tmp_path)[0]

    def meddle(name, site, request):
        site.policy = Policy(site_scores=name == "s1")
        reply = site.handle(request)
        if getattr(request, "kind", "") == "EvaluateCoarsely":
            fine = Evaluate(cycle=1, omega=None, novel=[], all_labels=False)
            with pytest.raises(feal.InputError, match="no fine histograms"):
                site.answer(fine)
            refusals.append(site.handle(fine))
        return reply

    run = overheard(source, tmp_path / "run", settings, meddle)[0]
    assert {type(reply) for reply in refusals} == {Failure}
    arrived = pd.read_csv(run.metrics, keep_default_na=False).query("site != ''")
    kept = pd.read_csv(run.site("s1") / "scores.csv")
    assert set(arrived.site) == {"s1"}
    arrived, kept = (
        rows.set_index(["cycle", "calibrated", "metric"]).value.to_dict() for rows in (arrived, kept)
    )
    assert arrived == pytest.approx(kept, abs=1e-4)
    if kind == "labels":
        assert "Pooled AUROC" in feal.engines.conclude(run.path, None)
