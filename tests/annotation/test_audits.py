"""An audit's labels score the model, so they stay right, and none leaves the score unannounced."""

import pytest
from faults import study

from feal.storage.folders import RunFolder


def test_noise_leaves_an_audit_alone(tmp_path):
    source = study.write(tmp_path / "data.csv", rows := study.rows("a", pool=60))
    truth = {row["id"]: row["label"] for row in rows}
    settings = {"query.noise": 0.5, "query.audit": 25, "query.budget": 25, "query.cycles": 1}
    study.run(study.experiment(source, settings), tmp_path / "run")
    labels = study.read(tmp_path / "run/sites/a/labels.csv")
    wrong = [row["role"] for row in labels if row["label"] != truth[row["id"]]]
    assert sum(row["role"] == "audit" for row in labels) == 25
    assert len(wrong) > 5
    assert "audit" not in wrong


@pytest.mark.parametrize("sharing", [{}, {"train.sharing": "local"}], ids=str)
def test_a_disputed_audit_sample_is_counted_until_it_is_reviewed(clinic_with, sharing):
    def counts():
        last = RunFolder(clinic.out).cycles()[-1]
        return last.tested, last.holdings["a"].disputed

    clinic = clinic_with(study.rows("ab"), {"query.audit": 4, "query.cycles": 1, **sharing})
    clinic.run()
    first, *_ = answers = [row | {"annotator": "Ann"} for row in clinic.answers()]
    rival = first | {"annotator": "Bob", "label": clinic.other_than(first["label"])}
    study.write(clinic.queue(), [*answers, rival])
    clinic.fill(site="b")
    assert (clinic.run(), clinic.run(), counts()) == (0, 0, (2 * (9 + 4) - 1, 1)), clinic.said
    review = clinic.queue().with_name("review.csv")
    (row,) = study.read(review)
    verdict = study.write(review, [row | {"label": first["label"], "why": "asked both"}]).read_bytes()
    assert (clinic.run(), counts()) == (0, (2 * (9 + 4), 0))
    assert [file.read_bytes() for file in review.parent.glob("earlier/*")] == [verdict]
    assert (clinic.run(), [c.tested for c in RunFolder(clinic.out).cycles()]) == (0, [25, 26])


def test_an_edited_list_of_labels_is_set_aside(clinic):
    clinic.fill()
    clinic.run()
    first, *rest = study.read(file := clinic.out / "sites/a/labels.csv")
    edited = study.write(file, [first | {"label": clinic.other_than(first["label"])}, *rest]).read_bytes()
    clinic.run()
    clinic.run()
    assert study.read(file) == [first, *rest]
    assert [own.read_bytes() for own in file.parent.glob("earlier/*")] == [edited]
