"""These routes show a site's queue to one reader, and take that reader's answers and drafts."""

import math
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel, Field, StringConstraints

from feal.annotation.answers import Given
from feal.annotation.labelling import Counts, Draft, Item, Labelling, Listing
from feal.annotation.previews import MOST_VOXELS, Preview
from feal.config.data import UNKNOWN
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.storage.folders import SiteFolder
from feal.targets import target_for
from feal.web import samples

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
Runs = list[tuple[Annotated[int, Field(ge=0, le=255)], Annotated[int, Field(ge=1, le=MOST_VOXELS)]]]
"""A mask's pixels in order, as pairs of a class and a length."""
Mode = Literal["label", "second", "review"]
Which = Literal["mine", "skipped", "settled"]


class Overview(BaseModel):
    """How much of a site's queue is left, and the form that its answers take."""

    classes: list[str]
    unknown: str | None
    """The answer for a sample of no class, in an open set."""
    control: str
    counts: Counts


class Sheet(BaseModel):
    """What a reader needs to answer one sample."""

    item: Item
    history: list[Given]
    draft: str | None
    """The labels that the reader has marked and not saved."""


class Posted(BaseModel):
    """An answer or a draft. An answer with neither a label nor a mask is a skip."""

    label: Annotated[str, StringConstraints(max_length=100_000)] | None = None
    mask: Runs | None = None
    settles: bool = False

    def pixels(self, preview: Preview) -> Array | None:
        if self.mask is None:
            return None
        indices, lengths = np.array(self.mask, np.int64).reshape(-1, 2).T
        if lengths.sum() != math.prod(preview.grid):
            raise InputError("That mask does not fit the sample.")
        return np.repeat(indices.astype(np.uint8), lengths).reshape(preview.grid)


def _labelling(request: Request, site: int) -> Labelling:
    sites: list[Labelling] = request.app.state.sites
    if not 0 <= site < len(sites):
        raise InputError("There is no such site.")
    return sites[site]


Work = Annotated[Labelling, Depends(_labelling)]


def _find(work: Work, ticket: str) -> tuple[SiteFolder, Preview]:
    return work.folder, work.preview(ticket)


router = APIRouter(prefix="/sites/{site}")
router.include_router(samples.router(_find), prefix="/samples/{ticket}")


@router.get("/queue")
def queue(work: Work, reader: Name) -> Overview:
    return Overview(
        classes=work.schema.classes,
        unknown=UNKNOWN if work.open_set else None,
        control=target_for(work.schema).control,
        counts=work.counts(reader),
    )


@router.post("/next")
def following(
    work: Work,
    reader: Name,
    mode: Mode,
    after: str | None = None,
    count: Annotated[int, Query(ge=1, le=2)] = 1,
) -> list[Item]:
    return [_blind(item) for item in work.next(reader, mode, after, count)]


@router.post("/release")
def release(work: Work, reader: Name) -> None:
    work.release(reader)


@router.get("/answers")
def answers(
    work: Work,
    reader: Name,
    which: Which = "mine",
    label: str | None = None,
    offset: Annotated[int, Query(ge=0, le=2**31)] = 0,
) -> Listing:
    found = work.items(reader, which, label, offset)
    return found if which == "settled" else Listing(items=[*map(_blind, found.items)], total=found.total)


@router.get("/problems")
def problems(work: Work) -> list[str]:
    return work.problems()


@router.get("/samples/{ticket}/sheet")
def sheet(work: Work, ticket: str, reader: Name, blind: bool = True) -> Sheet:
    item, history, draft = work.item(ticket, reader), work.history(ticket), work.draft(ticket, reader)
    if blind:
        item, history = _blind(item), [given for given in history if given.reader == reader]
    return Sheet(item=item, history=history, draft=draft.label if draft else None)


@router.get("/samples/{ticket}/mask")
def first_mask(work: Work, ticket: str, reader: Name, settled: bool = False) -> Runs | None:
    mask = work.first_mask(ticket, reader, settled)
    return None if mask is None else samples.runs(mask)


@router.get("/samples/{ticket}/masks/{sequence}")
def given_mask(work: Work, ticket: str, sequence: int) -> Runs:
    return samples.runs(work.mask(ticket, sequence))


@router.post("/samples/{ticket}/hold")
def hold(work: Work, ticket: str, reader: Name) -> None:
    work.hold(ticket, reader)


@router.post("/samples/{ticket}/answer")
def answer(work: Work, ticket: str, reader: Name, posted: Posted) -> Item:
    mask = posted.pixels(work.preview(ticket))
    return _blind(work.answer(ticket, reader, posted.label, mask, posted.settles))


@router.post("/samples/{ticket}/draft")
def save_draft(work: Work, ticket: str, reader: Name, posted: Posted) -> None:
    work.save_draft(ticket, reader, Draft(label=posted.label, mask=posted.pixels(work.preview(ticket))))


@router.delete("/samples/{ticket}/draft")
def drop_draft(work: Work, ticket: str, reader: Name) -> None:
    work.drop_draft(ticket, reader)


def _blind(item: Item) -> Item:
    """Leave out what others have answered, which would sway a second reader."""
    return item.model_copy(update={"settled": None, "readings": []})
