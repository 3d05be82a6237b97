"""What the page shows of a site's queue, and what it may write there."""

import math
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, StringConstraints

from feal.annotation.answer_store import AnswerStore
from feal.annotation.answer_store import PageAnswer
from feal.annotation.previews import MOST_VOXELS
from feal.annotation.previews import Preview
from feal.annotation.status import AnnotationStatus
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import coding_for

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]


class Item(BaseModel):
    ticket: str
    id: str
    done: bool
    """Whether anybody has answered it, or where it is disputed, has settled it."""
    mine: bool
    label: str | None
    has_mask: bool
    """The last two are this annotator's own answer. Those of others are not shown, unless they disagree."""
    readings: str | None


class Overview(BaseModel):
    classes: list[str]
    masks: bool
    several: bool
    """Whether a sample may have several labels."""
    items: list[Item]


class Reply(BaseModel):
    """With neither a label nor a mask, it is a skip."""

    annotator: Name
    label: str | None = None
    mask: (
        list[tuple[Annotated[int, Field(ge=0, le=255)], Annotated[int, Field(ge=1, le=MOST_VOXELS)]]] | None
    ) = None
    """The card's pixels in order, as runs of a class and a length."""


class QueueView:
    """For one request."""

    def __init__(self, folder: Path) -> None:
        self._standing, self._book = AnnotationStatus(folder), AnswerStore(folder / "queue")

    def overview(self, annotator: str) -> Overview:
        standing, items = self._standing, []
        unanswered, to_review, mine = standing.unanswered, standing.to_review, self._mine(annotator)
        for ticket, card in standing.cards.items():
            own, done = mine.get(ticket), card.id not in unanswered and ticket not in to_review
            items.append(
                Item(
                    ticket=ticket,
                    id=card.id,
                    done=done,
                    mine=own is not None,
                    label=own.label if own else None,
                    has_mask=bool(own and own.has_mask),
                    readings=standing.readers.disputes.get(ticket),
                )
            )
        schema = standing.schema
        return Overview(
            classes=schema.classes, masks=self._draws, several=schema.task == "multilabel", items=items
        )

    def card(self, ticket: str) -> Preview:
        if ticket not in self._standing.cards:
            raise InputError("That sample is not in the queue. Reload the page.")
        return self._standing.cards[ticket]

    def own_mask(self, ticket: str, annotator: str) -> Array | None:
        own = self._mine(annotator).get(self.card(ticket).ticket)
        return self._book.mask(own) if own and own.has_mask else None

    def answer(self, ticket: str, reply: Reply) -> None:
        card, coding = self.card(ticket), coding_for(self._standing.schema)
        if reply.label is not None and (
            self._draws or coding.text(coding.target(reply.label)) != reply.label
        ):
            raise InputError(f"'{reply.label[:60]}' is not an answer here.")
        mask = None if reply.mask is None else self._mask(card, reply.mask)
        self._book.add(ticket, reply.annotator, reply.label, mask, ticket in self._standing.readers.disputes)

    @property
    def _draws(self) -> bool:
        return self._standing.schema.task == "segmentation"

    def _mask(self, card: Preview, runs: list[tuple[int, int]]) -> Array:
        indices, lengths = np.array(runs, np.int64).reshape(-1, 2).T
        fits = self._draws and lengths.sum() == math.prod(card.grid)
        if not fits or indices.max() >= len(self._standing.schema.classes):
            raise InputError("That mask does not fit the sample.")
        return np.repeat(indices.astype(np.uint8), lengths).reshape(card.grid)

    def _mine(self, annotator: str) -> dict[str, PageAnswer]:
        """Of a disputed sample, only a verdict counts."""
        disputes = self._standing.readers.disputes
        own = (given for given in self._standing.given if given.annotator == annotator.strip())
        return {given.ticket: given for given in own if given.settles or given.ticket not in disputes}
