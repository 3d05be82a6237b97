"""The studies that the shell's tests share through the fixture `prepared`, and ways to work on them."""

import made_up
import numpy as np
import pandas as pd

from feal import engines
from feal.annotation.labelling import Labelling
from feal.errors import WaitingForLabels
from feal.progress import silent
from web.driving import MARKUP, begin, press, shown, unlabelled

COLOURS = ["green", "red"]
SITE = "site-1"
ONE_SITE = {"data.sites": 1}


def colours(folder):
    """Four pictures wait in the only cycle."""
    settings = {"data.classes": COLOURS, "query.budget": 4, "query.cycles": 1}
    return unlabelled(made_up.pictures(folder, count=12)), ONE_SITE | settings


def masks(folder):
    """Three pictures of 40 pixels wait to be outlined."""
    settings = {"data.task": "segmentation", "data.classes": ["skin", "rim", "cup"], "query.cycles": 1}
    return unlabelled(made_up.pictures(folder, count=6, size=40)), ONE_SITE | settings


def findings(folder):
    """Three pictures wait in cycle 2, and the model has learnt to suggest the first and last label."""
    source = unlabelled(made_up.pictures(folder, count=8))
    settings = {"data.task": "multilabel", "data.classes": ["a", MARKUP, "c"], "query.suggest": True}
    settings |= ONE_SITE | {"train.epochs": 10, "train.learning_rate": 0.05}
    answer_all(begin(source, folder / "run", settings), "earlier", lambda sample: "a|c")
    return source, settings


def colour_of(sample):
    return ["red", "green"][int(sample.removesuffix(".png")) % 2]


def key_of(sample, right=True):
    return str(1 + (COLOURS.index(colour_of(sample)) == right))


def label(page, right=True):
    """Answers the picture that is shown, and gives its id."""
    press(page, key_of(sample := shown(page), right))
    return sample


def label_all(page):
    done = []
    while page.locator("#labelling").is_visible():
        done.append(label(page))
    return done


def work_of(run):
    return Labelling(run.site(SITE))


def answer_all(run, reader, label_of=colour_of):
    work = work_of(run)
    for item in work.items(reader, "open").items:
        work.answer(item.ticket, reader, label_of(item.id))


def histories(run):
    """Every answer that is stored, as its reader and label, by sample."""
    work = work_of(run)
    found = {item.id: work.history(item.ticket) for item in work.items("anyone", "all").items}
    return {sample: [(g.reader, g.label) for g in history] for sample, history in found.items() if history}


def saved_masks(run, reader):
    work = work_of(run)
    mine = work.items(reader, "mine").items
    return {item.id: work.mask(item.ticket, item.mine.sequence) for item in mine if item.mine.has_mask}


def resume(run):
    """Gives the study's command again, and says whether it then waits."""
    try:
        engines.execute(run.run().experiment, run.path, silent)
    except WaitingForLabels:
        return True
    return False


def trained_on(run, site=SITE):
    return dict(pd.read_csv(run.site(site) / "labels.csv").set_index("id").label.dropna())


def painted(page):
    """Which pixels of the mask on the screen are coloured."""
    read = "c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]"
    return np.reshape(page.locator("canvas.mask").evaluate(read), (40, 40, 4))[..., 3] > 0


def dab(page, x=20, y=20):
    """Paints at one pixel of a mask, by finger where the device has a touch screen."""
    box = page.locator("canvas.mask").bounding_box()
    at = box["x"] + box["width"] * (x + 0.5) / 40, box["y"] + box["height"] * (y + 0.5) / 40
    page.touchscreen.tap(*at) if page.evaluate("navigator.maxTouchPoints") else page.mouse.click(*at)
