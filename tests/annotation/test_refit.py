"""Labels that change after the last cycle are fitted in one more, which asks for nothing."""

import shutil

import pytest
from faults import crashes, study

from feal.annotation.labelling import Labelling
from feal.report import status
from feal.report.results import Run
from feal.storage.folders import RunFolder, SiteFolder

ANALYTIC = {"model.head": "analytic", "query.strategy": "random"}


def finished(clinic_with, changes=(), sites="a"):
    clinic = clinic_with(study.rows(sites), {"query.cycles": 1, **dict(changes)})
    assert clinic.run() == 3
    for site in sites:
        clinic.fill(1, site)
    assert clinic.run() == 0
    return clinic


def correct(clinic, count=1, label=None):
    work, rows = Labelling(clinic.out / "sites/a"), clinic.answers()[:count]
    for row in rows:
        row["label"] = label or clinic.other_than(row["label"])
        work.answer(row["ticket"], "Ann", row["label"], settles=True)
    return rows


def weights(clinic):
    return {name: array.tobytes() for name, array in RunFolder(clinic.out).model()[1].items()}


@pytest.mark.parametrize(
    "changes",
    study.quick_first([{}, {"train.restart": False}, {"train.sharing": "local"}]),
    ids=str,
)
def test_a_correction_is_announced_and_fitted_and_the_run_can_still_grow(clinic_with, changes):
    clinic = finished(clinic_with, changes, "ab")
    folder, history = RunFolder(clinic.out), (clinic.out / "metrics.csv").read_text()
    assert not status.read(clinic.out).can_refit
    (row,) = correct(clinic)
    now = status.read(clinic.out)
    assert now.can_refit
    assert "1 label has changed since the last fit" in now.text()
    for _ in range(2):
        assert clinic.run() == 0
        now = status.read(clinic.out)
        assert (now.cycles_done, now.cycles_planned, now.changed, now.labels) == (2, 2, 0, 10)
    assert clinic.labels()[row["id"]] == row["label"]
    assert (clinic.out / "metrics.csv").read_text().startswith(history)
    assert not clinic.queue(2).exists()
    held = folder.cycle(2).holdings["a"]
    counts = list(map(sum, zip(held.training_counts, held.validation_counts, strict=True)))
    assert counts == [list(clinic.labels().values()).count(name) for name in folder.run().agreed.classes]
    acquired = Run.read(clinic.out).acquired()
    assert (acquired.min(), acquired[0].sum(axis=0).tolist()) == (0, counts)
    study.engines.conclude(clinic.out)
    assert "fitted again" in folder.report.read_text()

    clinic.experiment = clinic.experiment.updated({"query.cycles": 2})
    assert clinic.run() == 3
    for site in "ab":
        clinic.fill(3, site)
    assert (clinic.run(), [cycle.labels for cycle in folder.cycles()]) == (0, [10, 10, 20])
    done = study.outcome(clinic.out)
    folder.model_file.unlink()
    assert (clinic.run(), study.outcome(clinic.out)) == (0, done)


@pytest.mark.parametrize("self_training", study.quick_first([False, True]))
def test_the_analytic_head_is_then_that_of_labels_that_were_right_at_once(clinic_with, self_training):
    clinic = finished(clinic_with, ANALYTIC | {"query.budget": 12, "model.self_training": self_training})
    before, rows = weights(clinic), correct(clinic, 3)
    assert clinic.run() == 0
    refitted, clinic.out = weights(clinic), clinic.out.with_name("at-once")
    clinic.run()
    study.write(clinic.queue(), [*rows, *clinic.answers()[3:]])
    assert clinic.run() == 0
    assert weights(clinic) == refitted != before


def test_a_class_that_is_added_to_a_finished_run_can_be_given(clinic_with):
    clinic = finished(clinic_with, {"data.classes": study.CLASSES})
    clinic.experiment = clinic.experiment.updated({"data.classes": [*study.CLASSES, "wart"]})
    assert clinic.run() == 0
    (row,) = correct(clinic, label="wart")
    assert (clinic.run(), clinic.labels()[row["id"]]) == (0, "wart")
    assert RunFolder(clinic.out).model()[0].agreed.classes[-1] == "wart"


def test_the_score_follows_an_audits_labels_and_an_unknown_answer_can_be_taken_back(clinic_with):
    settings = {
        "query.audit": 6,
        "data.split": "none",
        "data.classes": study.CLASSES,
        "data.unknown": ["ship"],
    }
    clinic = clinic_with(study.rows("a", test=0), ANALYTIC | settings | {"query.cycles": 1})
    clinic.run()
    work = Labelling(clinic.out / "sites/a")
    for item in (items := work.next("Ann", count=20)):
        work.answer(item.ticket, "Ann", clinic.truth[item.id])
    work.answer(next(item for item in items if not item.audit).ticket, "Ann", "unknown")
    assert clinic.run() == 0
    for item in items:
        work.answer(item.ticket, "Ann", "naevus" if item.audit else clinic.truth[item.id])
    assert clinic.run() == 0
    before, after = RunFolder(clinic.out).cycles()
    assert [cycle.holdings["a"].unknown for cycle in (before, after)] == [1, 0]
    truths = [max(cycle.diagnostics[0].recall[1]) for cycle in (before, after)]
    assert truths[0] < truths[1] == 6


def test_an_answer_with_several_labels_is_corrected_and_listed_under_each(clinic_with):
    clinic = finished(clinic_with, ANALYTIC | {"data.task": "multilabel", "data.classes": study.CLASSES})
    first, second = (row["ticket"] for row in correct(clinic, 2, "melanoma|naevus?|keratosis"))
    work = Labelling(clinic.out / "sites/a")
    assert work.answer(second, "Ann", "melanoma?|naevus?|keratosis?").state == "skipped"
    listed = [[item.ticket for item in work.items("Ann", "mine", name).items] for name in study.CLASSES]
    assert listed == [[first], [], [first]]
    assert (clinic.run(), [cycle.labels for cycle in RunFolder(clinic.out).cycles()]) == (0, [5, 4])
    assert "melanoma|naevus?|keratosis" in clinic.labels().values()
    assert "report.html" in study.engines.conclude(clinic.out)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_flower_refits_as_the_local_engine_does(clinic_with):
    clinic = finished(clinic_with, sites="ab")
    correct(clinic)
    copy = shutil.copytree(clinic.out, clinic.out.with_name("flower"))
    assert clinic.run() == 0
    assert study.run(clinic.experiment.updated({"engine": "flower"}), copy) == study.outcome(clinic.out)


def test_a_mistyped_correction_is_named_and_an_unasked_label_is_fitted(clinic_with):
    clinic = finished(clinic_with)
    sample = min({f"{n:04}" for n in range(24)} - clinic.labels().keys())
    study.write(more := clinic.queue().with_name("more.csv"), [{"id": sample, "label": "naevis"}])
    assert clinic.run() == 2
    assert "Did you mean 'naevus'" in clinic.said
    study.write(more, [{"id": sample, "label": "naevus"}])
    assert (clinic.run(), [cycle.labels for cycle in RunFolder(clinic.out).cycles()]) == (0, [5, 6])


@pytest.mark.slow
def test_a_centre_keeps_a_single_correction_from_its_sums_and_says_so(clinic_with):
    settings = ANALYTIC | {"privacy.secure": True, "query.budget": 24, "data.classes": study.CLASSES}
    clinic = finished(clinic_with, settings, "abc")
    before, counts = weights(clinic), RunFolder(clinic.out).cycle(1).class_counts
    released = SiteFolder(clinic.out / "sites/a").released("train").read_text()
    row = next(row for row in clinic.answers() if f'"{row["id"]}"' in released)
    Labelling(clinic.out / "sites/a").answer(
        row["ticket"], "Ann", clinic.other_than(row["label"]), settles=True
    )
    assert clinic.run() == 0
    assert (weights(clinic), RunFolder(clinic.out).cycle(2).class_counts) == (before, counts)
    assert "keeps 1 correction from training" in status.read(clinic.out).text()


@pytest.mark.slow
def test_a_crash_at_any_write_of_a_refit_changes_nothing(clinic_with, tmp_path):
    clinic = finished(clinic_with, {"train.rounds": 1})
    correct(clinic)
    copies = crashes.at_every_write(clinic.run, clinic.out, tmp_path)
    expected = study.outcome(clinic.out)
    for clinic.out in copies:
        assert (clinic.run(), study.outcome(clinic.out)) == (0, expected), clinic.out
