"""A run that asks people, from their side of the queue."""

import openpyxl
import pytest
from faults import crashes, study
from sklearn.metrics import cohen_kappa_score

from feal.federation import messages
from feal.report import status
from feal.storage.folders import RunFolder


def as_a_spreadsheet_shows(rows):
    """Sorted, with ids turned into numbers, decimal commas, capitals, a stray space and a column of notes."""
    return [
        row
        | {
            "id": int(row["id"]),
            "label": row["label"].title() + " ",
            "uncertainty": row["uncertainty"].replace(".", ","),
            "notes": "checked; café",
        }
        for row in sorted(rows, key=lambda row: row["label"])
    ]


def save_workbook(path, rows):
    book = openpyxl.Workbook()
    for row in (list(rows[0]), *(list(row.values()) for row in rows)):
        book.active.append(row)
    book.save(path.with_suffix(".xlsx"))


SAVERS = {
    "CSV UTF-8": lambda path, rows: study.write(path, rows, "utf-8-sig"),
    "CSV in Europe": lambda path, rows: study.write(path, rows, "cp1252", delimiter=";"),
    "Unicode text": lambda path, rows: study.write(path.with_suffix(".txt"), rows, "utf-16", delimiter="\t"),
    "workbook": save_workbook,
}


@pytest.mark.parametrize(
    ("saver", "changes"),
    [
        ("CSV UTF-8", {"query.cycles": 3}),
        ("CSV in Europe", {"query.allocation": "adaptive"}),
        ("Unicode text", {"model.head": "analytic"}),
        ("workbook", {"train.restart": False}),
    ],
)
def test_true_labels_saved_by_a_spreadsheet_give_the_simulated_run(saver, changes, clinic_with, tmp_path):
    table = study.rows()
    clinic = clinic_with(table, changes)
    for cycle in range(1, clinic.experiment.query.cycles + 1):
        assert clinic.run() == 3
        for site in "ab":
            if clinic.queue(cycle, site).exists():
                assert str(clinic.queue(cycle, site)) in clinic.said
                SAVERS[saver](clinic.queue(cycle, site), as_a_spreadsheet_shows(clinic.answers(cycle, site)))
    assert clinic.run() == 0
    simulated = study.experiment(study.write(tmp_path / "labelled.csv", table), changes)
    assert study.outcome(clinic.out) == study.run(simulated, tmp_path / "simulated")


def test_the_queue_has_uncertainties_once_there_is_a_model(clinic):
    first = study.read(clinic.queue(1))
    assert list(first[0]) == ["id", "label", "path", "uncertainty", "ticket"]
    assert {(row["label"], row["uncertainty"]) for row in first} == {("", "")}
    clinic.fill(1)
    assert clinic.run() == 3
    second = study.read(clinic.queue(2))
    assert len({float(row["uncertainty"]) for row in second}) > 1
    assert len({row["id"] for row in first + second}) == 10


def test_a_partly_answered_queue_keeps_its_answers_and_is_never_overwritten(clinic):
    rows = clinic.answers()
    typed = study.write(clinic.queue(), rows[:2] + [row | {"label": ""} for row in rows[2:]]).read_bytes()
    assert clinic.run() == 3
    assert "3 to answer" in clinic.said
    assert clinic.queue().read_bytes() == typed
    clinic.queue().unlink()
    assert clinic.run() == 3
    assert [row["id"] for row in study.read(clinic.queue())] == [row["id"] for row in rows[2:]]
    clinic.fill()
    assert clinic.run() == 3
    assert clinic.labels() == {row["id"]: row["label"] for row in rows}


def test_a_skipped_sample_is_not_trained_on_or_asked_for_again(clinic_with):
    clinic = clinic_with(study.rows("a", pool=9), {"query.cycles": 3})
    assert clinic.run() == 3
    skipped, *others = clinic.answers()
    study.write(clinic.queue(), [skipped | {"label": "Skip"}, *others])
    assert clinic.run() == 3
    assert len(clinic.answers(2)) == 4
    clinic.fill(2)
    assert clinic.run() == 0
    assert set(clinic.labels()) == {f"{n:04}" for n in range(9)} - {skipped["id"]}
    assert [cycle.labels for cycle in RunFolder(clinic.out).cycles()] == [4, 8, 8]


def test_if_everything_is_skipped_the_run_says_so_and_takes_labels_later(clinic):
    study.write(clinic.queue(), [row | {"label": "skip"} for row in clinic.answers()])
    assert clinic.run() == 2
    assert "No site has a label" in clinic.said
    clinic.fill()
    assert clinic.run() == 3
    assert len(clinic.labels()) == 5


def test_an_unknown_label_is_refused_with_its_row_and_the_others_are_kept(clinic):
    rows, problems = clinic.answers(), clinic.queue().with_name("problems.txt")
    study.write(clinic.queue(), [*rows[:2], rows[2] | {"label": "melanomma"}, *rows[3:]])
    assert clinic.run() == 2
    expected = f"{clinic.queue()}, row 4: 'melanomma' is not a class. Did you mean 'melanoma'?"
    assert problems.read_text() == expected + "\n"
    assert expected in clinic.said
    assert set(clinic.labels()) == {row["id"] for row in rows} - {rows[2]["id"]}
    study.write(clinic.queue(), rows)
    assert clinic.run() == 3
    assert len(clinic.labels()) == 5
    assert not problems.exists()


@pytest.mark.parametrize("in_place", [True, False])
def test_a_correction_counts_from_the_current_cycle_on(in_place, clinic):
    first, *others = clinic.answers()
    wrong = clinic.other_than(first["label"])
    study.write(clinic.queue(), [first | {"label": wrong}, *others])
    assert clinic.run() == 3
    if in_place:
        clinic.fill(1)
    else:
        study.write(
            clinic.queue().with_name("amended.csv"), [{"id": int(first["id"]), "label": first["label"]}]
        )
    for cycle in (2, 3):
        clinic.fill(cycle)
        assert clinic.run() == (3 if cycle == 2 else 0)
    assert all(label == clinic.truth[sample] for sample, label in clinic.labels().items())
    folder, given = (
        RunFolder(clinic.out),
        [wrong, *(clinic.truth[sample] for sample in list(clinic.labels())[1:])],
    )
    for record, labels in zip(
        folder.cycles(), (given[:5], *([first["label"], *given[1:n]] for n in (10, 15))), strict=True
    ):
        counts = map(sum, zip(record.training_counts(), record.validation_counts(), strict=True))
        assert list(counts) == [labels.count(name) for name in folder.run().agreed.classes]
    finished = study.outcome(clinic.out)
    folder.model_file.unlink()
    assert clinic.run() == 0
    assert study.outcome(clinic.out) == finished


def test_a_finished_run_whose_model_is_deleted_takes_a_correction_without_a_further_cycle(clinic_with):
    clinic = clinic_with(study.rows("a"), {"query.cycles": 1})
    assert clinic.run() == 3
    study.write(clinic.queue(), [row | {"label": "naevus"} for row in clinic.answers()])
    assert clinic.run() == 0
    clinic.fill()
    RunFolder(clinic.out).model_file.unlink()
    assert (clinic.run(), len(RunFolder(clinic.out).cycles())) == (0, 1)
    assert clinic.labels() == {row["id"]: row["label"] for row in clinic.answers()}
    assert sum(count > 0 for count in RunFolder(clinic.out).cycles()[0].training_counts()) > 1


@pytest.mark.parametrize("same_file", [True, False])
@pytest.mark.parametrize("settled_by", ["review", "a change of mind"])
def test_a_disagreement_is_reviewed_and_does_not_block_the_run(same_file, settled_by, clinic):
    rows, second = clinic.answers(), clinic.queue().with_name("second.csv")
    rival, review = rows[0] | {"label": clinic.other_than(rows[0]["label"])}, second.with_name("review.csv")
    study.write(clinic.queue(), [*rows, rival] if same_file else rows)
    if not same_file:
        study.write(second, [rival, rows[1]])
    for _ in range(2):
        assert clinic.run() == 3
        assert "Cycle 2 is waiting" in clinic.said
        assert set(clinic.labels()) == {row["id"] for row in rows[1:]}
    (listed,) = study.read(review)
    assert listed["id"] == rival["id"]
    assert rows[0]["label"] in listed["readings"]
    assert rival["label"] in listed["readings"]
    now = status.read(clinic.out).sites["a"]
    assert (now.to_review, now.agreement.samples, now.agreement.agreed) == (1, 2 - same_file, 1 - same_file)

    if settled_by == "review":
        study.write(review, [listed | {"label": rival["label"]}])
    else:
        study.write(clinic.queue(), [rival, *rows[1:]])
    for _ in range(2):
        assert clinic.run() == 3
        assert clinic.labels()[rival["id"]] == rival["label"]
        assert not review.exists()


def test_a_named_reader_who_comes_later_corrects_nobody(clinic):
    rows = clinic.answers()
    study.write(clinic.queue(), [row | {"annotator": "first"} for row in rows])
    assert clinic.run() == 3
    labels = [clinic.other_than(rows[0]["label"]), "skip", *(row["label"] for row in rows[2:])]
    second = [row | {"annotator": "second", "label": label} for row, label in zip(rows, labels, strict=True)]
    study.write(clinic.queue().with_name("later.csv"), second)
    assert clinic.run() == 3
    assert clinic.labels() == {row["id"]: row["label"] for row in rows[1:]}
    # Scott's π is Cohen's κ of the pairs taken both ways round.
    a, b = ([own[i]["label"] for i in (0, 2, 3, 4)] for own in (rows, second))
    assert status.read(clinic.out).sites["a"].agreement.kappa == pytest.approx(
        cohen_kappa_score(a + b, b + a)
    )


def test_a_volunteered_label_is_trained_on_and_never_asked_for(clinic_with):
    clinic = clinic_with(study.rows("a", pool=8), {"query.cycles": 2})
    assert clinic.run() == 3
    clinic.fill()
    offered = min({f"{i:04}" for i in range(8)} - {row["id"] for row in clinic.answers()})
    study.write(clinic.queue().with_name("more.csv"), [{"id": offered, "label": "naevus"}])
    assert clinic.run() == 3
    assert clinic.labels()[offered] == "naevus"
    assert RunFolder(clinic.out).cycles()[0].labels == 6
    assert len(clinic.answers(2)) == 2


def test_an_old_copy_does_not_undo_a_correction(clinic):
    row = clinic.answers()[0]
    stale = [row | {"label": clinic.other_than(row["label"])}]
    for rows in (stale, [row]):
        study.write(clinic.queue(), rows)
        assert clinic.run() == 3
    study.write(clinic.queue().with_name("backup.csv"), stale)
    assert clinic.run() == 2
    assert "Change or remove one" in clinic.said
    assert clinic.labels() == {row["id"]: row["label"]}


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("more.csv", "id,label\n0030,naevus\n", "row 2: the pool has no sample '0030'"),
        ("more.csv", "id,label,ticket\n,naevus,\n", "row 2: there is a label, but no ticket or id"),
        ("more.csv", "id,lable\n1,naevus\n", "has no column 'label'"),
        ("more.csv", 'id,label\n"a\n\x1b[2J",naevus\n', r"has no sample 'a\n\x1b[2J'"),
        ("more.csv", "label,notes\nnaevus,sure\n", "Keep the queue's column 'ticket'"),
        ("more.csv", "", "more.csv is empty"),
        ("more.ods", "PK", "Save it as .csv or .xlsx"),
        ("more.json", '[{"data": ', "not a whole JSON export"),
        ("more.json", "[1, 2]", "not a whole JSON export"),
    ],
)
def test_a_file_that_makes_no_sense_is_named_and_the_rest_are_read(name, content, said, clinic):
    clinic.fill()
    clinic.queue().with_name(name).write_text(content)
    for litter in ("~$cycle-1.xlsx", ".~lock.cycle-1.csv#", "notes.txt"):
        clinic.queue().with_name(litter).write_text("ignored")
    assert clinic.run() == 2
    assert "1 refused" in clinic.said
    assert said in clinic.said
    assert len(clinic.labels()) == 5


def test_another_sites_answers_never_fit_though_the_ids_do(clinic_with):
    table = [row | {"id": str(int(row["id"]) % 14)} for row in study.rows(pool=5)]
    clinic = clinic_with(table)
    assert clinic.run() == 3
    study.write(clinic.queue(site="a"), clinic.answers(site="b"))
    assert clinic.run() == 2
    assert "is not in this site's queues" in clinic.said
    assert clinic.labels() == {}


def test_without_a_ticket_an_id_that_a_spreadsheet_could_have_changed_is_refused(clinic_with):
    table = study.rows("a", pool=5)
    table[0]["id"] = "1"
    clinic = clinic_with(table)
    assert clinic.run() == 3
    study.write(clinic.queue(), [{"id": sample, "label": "naevus"} for sample in ("1", "0001", "2")])
    assert clinic.run() == 2
    assert "row 2: the id '1' could be '1' or '0001'" in clinic.said
    assert set(clinic.labels()) == {"0001", "0002"}


def test_formulas_stay_text_and_a_class_may_be_called_skip(clinic_with):
    table = [row | {"id": f"={row['id']}"} for row in study.rows("a", pool=5, classes=["=1+1", "skip", "-1"])]
    clinic = clinic_with(table, {"query.cycles": 1, "data.classes": ["=1+1", "skip", "-1"]})
    assert clinic.run() == 3
    assert {row["id"] for row in study.read(clinic.queue())} == {f"'=000{n}" for n in range(5)}
    labels = ["'=1+1", "skip", "-1.0", "=1+1", "skip this sample"]
    study.write(clinic.queue(), [{"id": f"'=000{n}", "label": label} for n, label in enumerate(labels)])
    assert clinic.run() == 0
    assert clinic.labels() == {"'=0000": "'=1+1", "'=0001": "skip", "'=0002": "-1", "'=0003": "'=1+1"}


@pytest.mark.parametrize(("had", "asked"), [(3, 2), (8, 0)])
def test_labels_that_a_site_already_has_are_its_first(had, asked, clinic_with):
    known = [f"{n:04}" for n in range(had)]
    clinic = clinic_with(study.rows("a"), known=known)
    assert clinic.run() == 3
    assert clinic.labels() == {sample: clinic.truth[sample] for sample in known}
    waiting = {row["id"] for row in clinic.answers(1 if asked else 2)}
    assert len(waiting) == (asked or 5)
    assert not waiting & set(known)


def test_sites_with_no_test_labels_train_and_query(clinic_with):
    clinic = clinic_with(study.rows(test=0), {"data.classes": study.CLASSES, "data.split": "none"})
    for cycle in (1, 2):
        assert clinic.run() == 3
        for site in "ab":
            clinic.fill(cycle, site)
    assert clinic.run() == 0
    last = RunFolder(clinic.out).cycles()[-1]
    assert (last.labels, set(last.last_rounds), last.scores) == (20, {"a", "b"}, [])
    assert "report.html" in study.engines.conclude(clinic.out)


def test_answers_that_come_a_cycle_late_are_taken_and_the_run_can_be_replayed(clinic_with):
    clinic = clinic_with(study.rows(), {"faults.quorum": 0.5})
    assert clinic.run() == 3
    clinic.fill(1, "a")

    def b_misses_the_first(name, site, request):
        missed = name == "b" and isinstance(request, messages.Acquire) and request.cycle == 1
        return None if missed else site.handle(request)

    with pytest.raises(study.feal.WaitingForLabels, match="Cycle 2"):
        study.run_through(b_misses_the_first, clinic.experiment, clinic.out)
    for cycle, site in ((1, "b"), (2, "a"), (2, "b")):
        clinic.fill(cycle, site)
    assert clinic.run() == 0
    assert len(clinic.labels("b")) == 10
    RunFolder(clinic.out).model_file.unlink()
    assert clinic.run() == 0


@pytest.mark.slow
def test_a_crash_at_any_write_loses_no_answer_and_changes_no_question(clinic, tmp_path):
    clinic.fill()
    copies = crashes.at_every_write(clinic.run, clinic.out, tmp_path)
    expected = clinic.labels(), clinic.queue(2).read_bytes()
    assert any(copy.name.endswith("cycle-2.csv") for copy in copies)
    for clinic.out in copies:
        assert clinic.run() == 3
        assert (clinic.labels(), clinic.queue(2).read_bytes()) == expected
