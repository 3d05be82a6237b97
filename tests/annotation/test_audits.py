"""An audit's labels score the model, so they stay right, and none leaves the score unannounced."""

from faults import study

from feal.storage.records import RunFolder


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


def test_a_disputed_audit_sample_is_counted_until_it_is_reviewed(clinic_with):
    clinic = clinic_with(study.rows("a"), {"query.audit": 4})
    clinic.run()
    first, *_ = answers = [row | {"annotator": "Ann"} for row in clinic.answers()]
    rival = first | {"annotator": "Bob", "label": clinic.other_than(first["label"])}
    study.write(clinic.queue(), [*answers, rival])
    clinic.run()
    review = clinic.queue().with_name("review.csv")
    (row,) = study.read(review)
    verdict = study.write(review, [row | {"label": first["label"], "why": "asked both"}]).read_bytes()
    clinic.fill(2)
    assert clinic.run() == 0
    held = [cycle.holdings["a"] for cycle in RunFolder(clinic.out).cycles()]
    assert [(own.audit, own.disputed) for own in held] == [(3, 1), (4, 0)]
    assert [file.read_bytes() for file in review.parent.glob("earlier/*")] == [verdict]


def test_an_edited_list_of_labels_is_set_aside(clinic):
    clinic.fill()
    clinic.run()
    first, *rest = study.read(file := clinic.out / "sites/a/labels.csv")
    edited = study.write(file, [first | {"label": clinic.other_than(first["label"])}, *rest]).read_bytes()
    clinic.run()
    clinic.run()
    assert study.read(file) == [first, *rest]
    assert [own.read_bytes() for own in file.parent.glob("earlier/*")] == [edited]
