"""An annotator lists, corrects and reviews answers, alone and beside others."""

import threading

import made_up
import numpy as np
import pandas as pd
from faults import study
from playwright.sync_api import expect

from feal.annotation.labelling import Labelling
from feal.report import status
from feal.training.rounds import FederatedTraining
from web.driving import IN_CHROMIUM, MARKUP, PATIENCE, TABLET, begin, click, press, settled, shown, unlabelled
from web.studies import (
    SITE,
    answer_all,
    colour_of,
    colours,
    dab,
    findings,
    histories,
    label,
    label_all,
    masks,
    painted,
    resume,
    saved_masks,
    trained_on,
    work_of,
)

pytestmark = IN_CHROMIUM


def listed(page):
    ids, labels = (page.locator(f"#cards {part}").all_inner_texts() for part in (".id", "strong"))
    return list(zip(ids, labels, strict=True))


def open_card(page, sample):
    return click(page, f"#cards button:has(.id[title='{sample}'])")


def other_than(colour):
    return {"red": "green", "green": "red"}[colour]


def test_answers_are_listed_with_thumbnails_filtered_and_corrected(prepared, serve, visit):
    run = prepared(colours)
    page = visit(serve(run.path, "--annotator", "ann"))
    wrong, right = label(page, right=False), label(page)
    skipped = shown(page)
    last = label(press(page, "s"))
    given = {last: colour_of(last), skipped: "skipped", right: colour_of(right)}
    given[wrong] = other_than(colour_of(wrong))
    assert listed(press(page, "l")) == list(given.items())
    for thumbnail in page.locator("#cards img").all():
        expect(thumbnail).not_to_have_js_property("naturalWidth", 0)

    page.locator("#class-filter").select_option(given[wrong])
    assert listed(settled(page)) == [pair for pair in given.items() if pair[1] == given[wrong]]
    expect(open_card(page, wrong).locator("#state")).to_have_text(f"Saved: {given[wrong]}")
    label(page)
    assert wrong not in dict(listed(page))

    assert listed(click(page, "#which [value=skipped]")) == [(skipped, "skipped")]
    label(open_card(page, skipped))
    expect(page.locator("#nothing")).to_have_text("No sample has been skipped.")
    expect(page.locator("#to-review")).to_be_hidden()
    assert not resume(run)
    assert trained_on(run) == {sample: colour_of(sample) for sample in given}


def test_changing_ones_own_answer_is_no_dispute_and_leads_back_to_the_queue(prepared, serve, visit):
    run = prepared(colours)
    page = visit(serve(run.path, "--annotator", "ann"))
    first, second = label(page, right=False), label(page)
    waiting = shown(page)
    page.reload()
    assert shown(press(settled(page), "ArrowLeft")) == second
    assert label(press(page, "ArrowLeft")) == first
    assert shown(page) == waiting
    expect(page.locator("#count")).to_have_text("2 of 4 done")
    click(press(page, "ArrowLeft", "ArrowLeft"), "#history summary")
    expect(page.locator("#history li")).to_contain_text([colour_of(first), other_than(colour_of(first))])
    site = status.read(run.path).sites[SITE]
    assert (site.to_review, site.agreement.samples) == (0, 0)


def test_a_blind_second_reading_is_reviewed_and_the_verdict_can_be_changed(prepared, serve, visit):
    answer_all(run := prepared(colours), "ann")
    page = visit(serve(run.path, "--annotator", "bob"))
    click(page, "#to-second")
    assert page.locator("#classes [aria-pressed=true]").count() == 0
    assert page.locator(".givens li").count() == 0
    disputed = label(page, right=False)
    expect(page.locator("#receipt")).to_contain_text("Another reader disagrees")
    assert len(label_all(page)) == 3
    expect(page.locator("#headline")).to_have_text("Readers disagree on 1 sample.")

    assert shown(press(page, "Enter")) == disputed
    right, wrong = colour_of(disputed), other_than(colour_of(disputed))
    expect(page.locator("#readings li")).to_contain_text([f"ann: {right}", f"bob: {wrong}"])
    label(page, right=False)
    assert not resume(run)
    assert trained_on(run)[disputed] == wrong

    # The reader who was overruled sees the verdict, and a change to it is not silently undone.
    page = press(visit(serve(run.path, "--annotator", "ann")), "l")
    expect(open_card(page, disputed).locator("#note")).to_contain_text("bob's answer stands")
    label(page)
    resume(run)
    assert trained_on(run)[disputed] == right


def test_a_correction_after_the_last_cycle_brings_an_offer_to_fit_again(prepared, serve, visit):
    answer_all(run := prepared(colours), "ann", lambda sample: "red")
    resume(run)
    page = visit(serve(run.path, "--annotator", "chief"))
    expect(page.locator("#headline")).to_have_text("The study is finished.")
    expect(page.locator("#onward")).to_be_hidden()
    sample, _ = listed(click(press(page, "l"), "#which [value=settled]"))[0]
    press(open_card(page, sample), "1")
    expect(page.locator("#to-study")).to_have_text("Study 1 new")
    expect(click(page, "#to-study").locator("#onward")).to_contain_text("Fit again")
    expect(press(page, "Enter").locator("#headline")).to_have_text("The study is finished.")
    assert [cycle.training_counts() for cycle in run.cycles()] == [[0, 4], [1, 3]]


def test_two_people_at_one_address_give_their_names_and_share_the_queue(prepared, serve, visit):
    run = prepared(colours)
    ann = visit(address := serve(run.path, "--annotator", "ann"))
    bob = visit(address, TABLET, name="bob")
    assert shown(ann) != shown(bob)
    for _ in range(2):
        bob.locator(f"#classes [value={colour_of(shown(bob))}]").tap()
        settled(bob)
    expect(bob.locator("#headline")).to_have_text("ann has the last samples.")
    assert len(label_all(ann)) == 2
    assert sorted(reader for ((reader, _),) in histories(run).values()) == ["ann", "ann", "bob", "bob"]


def test_samples_that_an_absent_reader_holds_can_be_taken(prepared, serve, visit):
    work_of(run := prepared(colours)).next("ann", count=4)
    page = visit(serve(run.path, "--annotator", "bob"))
    click(page, "text=Take them anyway")
    expect(page.locator("#note")).to_have_text("ann is looking at it too.")
    assert len(label_all(page)) == 4


def test_rows_answered_in_the_spreadsheet_are_not_asked_again(prepared, serve, visit):
    rows = study.read(table := (run := prepared(colours)).site(SITE) / "queue/cycle-1.csv")
    rows[0]["label"], rows[1]["label"] = "red", "purple"
    study.write(table, rows)
    page = visit(serve(run.path))
    expect(page.locator("#count")).to_have_text("1 of 4 done")
    rows[3]["label"] = "green"
    study.write(table, rows)
    assert label_all(page) == [row["id"] for row in rows[1:3]]
    expect(page.locator("#notes")).to_contain_text("'purple' is not a class")


def test_an_answer_given_while_a_cycle_trains_is_kept(prepared, serve, visit, monkeypatch):
    answer_all(run := prepared(colours), "ann")
    training, answered, start = threading.Event(), threading.Event(), FederatedTraining.start

    def start_later(*arguments):
        training.set()
        answered.wait(PATIENCE)
        return start(*arguments)

    monkeypatch.setattr(FederatedTraining, "start", start_later)
    ann = visit(address := serve(run.path, "--annotator", "ann"))
    bob = click(visit(address, name="bob"), "#to-second")
    expect(press(ann, "Enter").locator("#headline")).to_have_text("Training on your labels")
    assert training.wait(PATIENCE)
    sample = label(bob, right=False)
    answered.set()
    expect(ann.locator("#headline")).to_have_text("Readers disagree on 1 sample.")
    assert histories(run)[sample] == [("ann", colour_of(sample)), ("bob", other_than(colour_of(sample)))]


def test_a_reviewer_sees_each_readers_mask_and_settles_on_one(prepared, serve, visit):
    work = work_of(run := prepared(masks))
    (item,), drawn = work.next("ann"), np.zeros((2, 40, 40), np.uint8)
    drawn[0, :10], drawn[1, 30:] = 1, 2
    for reader, mask in zip(("ann", "bob"), drawn, strict=True):
        work.answer(item.ticket, reader, mask=mask)
    page = click(visit(serve(run.path, "--annotator", "chief")), "#to-review")
    np.testing.assert_array_equal(painted(page), drawn[0] > 0)
    click(page, "#readings li:has-text('bob') button")
    expect(page.locator("#state")).to_have_text("bob's mask · not saved")
    dab(page, 5, 5)
    press(page, "Enter")
    verdict = saved_masks(run, "chief")[item.id]
    np.testing.assert_array_equal(verdict[20:], drawn[1, 20:])
    assert (verdict[5, 5], verdict[5, 30]) == (1, 0)
    assert work.item(item.ticket, "chief").reviewed


def test_several_labels_arrive_ticked_as_the_model_suggests(prepared, serve, visit):
    run = prepared(findings)
    page = visit(serve(run.path, "--annotator", "ann"))
    assert page.locator("#classes .tag").all_inner_texts() == ["present", "", "present"]
    expect(page.locator("#state")).to_have_text("Suggested · not saved")
    for keys in [], ["2", "2"], ["1", "1", "3", "3"]:
        press(page, *keys, "Enter")
    assert [label for _, label in listed(press(page, "l"))] == ["none", f"a, {MARKUP}?, c", "a, c"]
    page.locator("#class-filter").select_option("none")
    assert len(listed(settled(page))) == 1
    resume(run)
    assert list(trained_on(run).values())[3:] == ["a|c", f"a|{MARKUP}?|c", "none"]


def test_a_sample_of_an_open_set_is_answered_as_unknown(serve, visit, tmp_path):
    classes = [f"class {number}" for number in range(12)]
    settings = {"data.classes": classes, "data.unknown": ["other"], "data.sites": 1, "query.cycles": 1}
    run = begin(unlabelled(made_up.pictures(tmp_path, count=6)), tmp_path / "run", settings)
    page = visit(serve(run.path, "--annotator", "ann"))
    outside = shown(page)
    click(page, "#classes [value=unknown]")
    page.keyboard.type("/ss 11")
    press(press(page, "Enter"), "1")
    press(page, "l").locator("#class-filter").select_option("unknown")
    assert listed(settled(page)) == [(outside, "unknown")]
    resume(run)
    assert run.cycles()[0].training_counts() == [1, *[0] * 10, 1]
    assert trained_on(run)[outside] == "unknown"


def test_a_row_is_a_table_and_users_text_stays_text(serve, visit, tmp_path):
    rows = [
        row | {"id": f"{MARKUP}{row['id']}", "label": "", MARKUP: "<b>Left</b>"}
        for row in study.rows("a", test=0)
    ]
    settings = {"data.classes": [MARKUP, "skip"]}
    run = begin(study.write(tmp_path / "open.csv", rows), tmp_path / "<b>run", settings)
    page = visit(serve(run.path, "--annotator", MARKUP))
    first = shown(page)
    expect(page.locator("#view")).to_contain_text("<b>Left</b>")
    press(page, "1", "2", "s")
    Labelling(run.site("a")).answer(
        study.read(run.site("a") / "queue/cycle-1.csv")[0]["ticket"], "<b>", "skip"
    )
    for tab in "study", "list", "review":
        assert click(page, f"#to-{tab}").locator("img[src=x], b").count() == 0
    expect(page.locator("#readings li")).to_contain_text([f"{MARKUP}: {MARKUP}", "<b>: skip"])
    assert shown(page) == first
    press(page, "1")
    resume(run)
    assert pd.read_csv(run.site("a") / "labels.csv").label.tolist() == [MARKUP, "skip"]
