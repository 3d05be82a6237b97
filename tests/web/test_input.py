"""No slip of the hand answers a sample that nobody has seen, or loses a drawing."""

import re

import made_up
import pandas as pd
import pytest
from playwright.sync_api import expect

from web.driving import DESKTOP, IN_CHROMIUM, TABLET, begin, click, press, settled, shown
from web.studies import colours, dab, findings, histories, label, masks, painted, saved_masks, work_of

pytestmark = IN_CHROMIUM
DEVICES = pytest.mark.parametrize("device", [DESKTOP, TABLET], ids=["mouse", "touch"])


def middle(page, selector):
    box = page.locator(selector).bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def slow_double_click(page, selector):
    """The second click comes once the next sample is there and takes answers."""
    page.mouse.move(*middle(page, selector))
    for count in 1, 2:
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        settled(page)


def test_a_double_click_labels_one_sample(prepared, serve, visit):
    run = prepared(colours)
    page = visit(serve(run.path, "--annotator", "ann"))
    first = shown(page)
    page.locator("#classes [value=red]").dblclick()
    second = shown(settled(page))
    slow_double_click(page, "#classes [value=green]")
    assert histories(run) == {first: [("ann", "red")], second: [("ann", "green")]}


def test_a_tap_or_a_key_that_comes_with_the_next_sample_is_not_taken_for_it(prepared, serve, visit):
    run = prepared(colours)
    page = visit(serve(run.path, "--annotator", "ann"), TABLET)
    first = shown(page)
    # A double tap counts as two single clicks in some browsers. These come in the frame that shows it.
    page.evaluate("""async () => {
      const { isBusy } = await import("./pace.js");
      const button = document.querySelector("#classes [value=red]");
      const onFrame = window.requestAnimationFrame;
      await new Promise((resolve) => {
        window.requestAnimationFrame = (work) =>
          onFrame(async (time) => {
            await work(time);
            if (!isBusy()) resolve();
          });
        button.click();
      });
      button.click();
      document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "1", bubbles: true }));
    }""")
    assert shown(settled(page)) != first
    assert histories(run) == {first: [("ann", "red")]}


def test_held_keys_and_modifiers_label_nothing(prepared, serve, visit):
    run = prepared(colours)
    page = visit(serve(run.path, "--annotator", "ann"))
    first = shown(page)
    press(page, "Alt+1", "Control+1", "Meta+2", "Alt+s", "Shift+S")
    assert not histories(run)
    for _ in range(3):
        page.keyboard.down("1")
        settled(page)
    page.keyboard.up("1")
    second = shown(page)
    page.locator("#classes [value=red]").focus()
    for _ in range(3):
        page.keyboard.down("Enter")
        settled(page)
    assert histories(run) == {first: [("ann", "green")], second: [("ann", "red")]}


def test_a_sample_is_not_labelled_before_its_picture_has_loaded_or_if_it_fails(prepared, serve, visit):
    run = prepared(colours)
    page, held = visit(serve(run.path, "--annotator", "ann")), []
    third = work_of(run).items("ann", "all").items[2]
    page.route(f"**/{third.ticket}/picture*", lambda route: held.append(route))
    first, second = label(page), shown(page)
    with page.expect_request(f"**/{third.ticket}/sheet*"):
        page.keyboard.press("1")
    page.keyboard.press("2")
    assert shown(page) == second

    page.route(f"**/{third.ticket}/picture*", lambda route: route.abort())
    held[0].abort()
    expect(settled(page).locator("#failed")).to_be_visible()
    press(page, "2", "Enter").mouse.click(*middle(page, "#classes [value=red]"))
    assert histories(run).keys() == {first, second}
    assert histories(run)[second] == [("ann", "green")]

    page.unroute_all()
    assert label(click(page, "#retry")) == third.id
    assert len(histories(run)) == 3


@pytest.mark.parametrize("describe", [masks, findings])
def test_a_double_click_on_save_saves_one_sample(prepared, serve, visit, describe):
    run = prepared(describe)
    page = visit(serve(run.path, "--annotator", "ann"))
    page.locator("#save").dblclick()
    slow_double_click(settled(page), "#save")
    assert work_of(run).counts("ann").open == 1


@DEVICES
def test_an_edit_looks_unsaved_until_it_is_saved_or_discarded(prepared, serve, visit, device):
    run = prepared(masks)
    page = visit(serve(run.path, "--annotator", "ann"), device)
    sample, state = shown(page), page.locator("#state")
    expect(page.locator("#save")).to_contain_text("Save as empty")
    before = page.locator("canvas.mask").bounding_box()
    dab(page, 10, 10)
    expect(state).to_have_text("Not saved · draft kept")
    expect(page.locator("#save")).to_contain_text("Save the mask")
    assert page.locator("canvas.mask").bounding_box() == before
    click(click(page, "#save"), "#back")
    expect(state).to_have_text("Saved")
    dab(page, 30, 30)
    expect(state).to_have_text("Not saved · draft kept")
    expect(click(page, "#to-list").locator("#cards .flags")).to_have_text("unsaved edits")
    assert painted(click(page, "#cards button"))[30, 30]
    assert not saved_masks(run, "ann")[sample][30, 30]
    click(click(page, "#discard"), "#agree")
    expect(state).to_have_text("Saved")
    assert (painted(page)[10, 10], painted(page)[30, 30]) == (True, False)


def test_changed_labels_look_unsaved_and_are_kept_as_a_draft(prepared, serve, visit):
    run = prepared(findings)
    page = visit(serve(run.path, "--annotator", "earlier"))
    expect(press(page, "ArrowLeft").locator("#state")).to_have_text("Saved")
    expect(press(page, "2").locator("#state")).to_have_text("Not saved · draft kept")
    page.reload()
    press(settled(page), "ArrowLeft")
    assert page.locator("#classes .tag").all_inner_texts() == ["present"] * 3
    assert all(history == [("earlier", "a|c")] for history in histories(run).values())


@DEVICES
def test_skip_asks_before_it_gives_up_a_drawing(prepared, serve, visit, device):
    run = prepared(masks)
    page = visit(serve(run.path, "--annotator", "ann"), device)
    untouched = shown(page)
    drawn = shown(click(page, "#skip"))
    dab(page)
    page.locator("#skip").dblclick()
    expect(page.locator("#question")).to_be_visible()
    expect(press(page, "Enter").locator("#question")).to_be_hidden()
    assert painted(page)[20, 20]
    assert histories(run).keys() == {untouched}
    click(press(page, "s"), "#agree")
    expect(page.locator("#sample")).not_to_have_text(drawn)
    assert histories(run) == {untouched: [("ann", None)], drawn: [("ann", None)]}


@DEVICES
def test_typing_a_name_keeps_the_drawing_and_presses_no_key(prepared, serve, visit, device):
    run = prepared(masks)
    page = visit(serve(run.path), device)
    sample = shown(page)
    dab(page, 10, 10)
    page.locator("#annotator").click(click_count=3)
    page.keyboard.type("Liz s2")
    dab(page, 30, 30)
    press(page, "Enter")
    mask = saved_masks(run, "Liz s2")[sample]
    assert (mask[10, 10], mask[30, 30]) == (1, 1)


def test_a_new_name_takes_over_the_samples_that_the_old_one_held(prepared, serve, visit):
    page = visit(serve(prepared(colours).path))
    first = shown(page)
    page.locator("#annotator").fill("ann")
    assert shown(press(page, "Enter")) == first
    assert len({label(page) for _ in range(4)}) == 4


def test_the_keys_work_after_a_click_on_the_player(serve, visit, tmp_path):
    paths = sorted(made_up.breaths(tmp_path).glob("*.wav"))
    pd.DataFrame({"path": paths}).to_csv(source := tmp_path / "open.csv", index=False)
    run = begin(source, tmp_path / "run", {"data.classes": ["normal", "wheeze"], "data.sites": 1})
    page = visit(serve(run.path, "--annotator", "ann"))
    sample = shown(page)
    page.get_by_role("button", name=re.compile("Play")).click()
    expect(press(page, "?").locator("#help")).to_contain_text("Space")
    press(page, "1", "Escape", "2")
    assert histories(run) == {sample: [("ann", "wheeze")]}


def test_saving_asks_the_server_for_nothing_that_lists_the_queue(prepared, serve, visit):
    page, asked = visit(serve(prepared(colours).path)), set()
    page.on("request", lambda request: asked.add(re.sub(r".*/sites/0/(samples/\w+)?|\?.*", "", request.url)))
    label(page)
    assert asked - {"", "/picture"} == {"/answer", "next", "queue", "/sheet"}
