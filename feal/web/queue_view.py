"""The page shows a site's queue to one annotator, and checks each answer before it is saved."""

import math
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, StringConstraints

from feal.annotation.answer_store import AnswerStore, PageAnswer
from feal.annotation.previews import MOST_VOXELS, Preview, PreviewStore
from feal.annotation.status import AnnotationStatus
from feal.config.data import UNKNOWN
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.storage import store
from feal.targets import target_for

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]


class Item(BaseModel):
    """One sample in the page's list."""

    ticket: str
    id: str
    done: bool
    """Whether anybody has answered it, or where it is disputed, has settled it."""
    mine: bool
    label: str | None
    has_mask: bool
    """The last two are this annotator's answer. Those of others are not shown, unless they disagree."""
    readings: str | None


class Overview(BaseModel):
    """A site's queue, and the form that its answers take."""

    classes: list[str]
    masks: bool
    several: bool
    """Whether a sample may have several labels."""
    items: list[Item]


class PostedAnswer(BaseModel):
    """An answer as the browser sends it. With neither a label nor a mask, it is a skip."""

    annotator: Name
    label: str | None = None
    mask: (
        list[tuple[Annotated[int, Field(ge=0, le=255)], Annotated[int, Field(ge=1, le=MOST_VOXELS)]]] | None
    ) = None
    """The preview's pixels in order, as runs of a class and a length."""


class QueueView:
    """A snapshot of a site's queue, which serves one request."""

    def __init__(self, folder: Path) -> None:
        self._status = AnnotationStatus(folder)
        self.folder, self.previews = self._status.folder, PreviewStore(self._status.folder)
        self._answers = AnswerStore(self.folder.queue)

    def overview(self, annotator: str) -> Overview:
        status, items = self._status, []
        unanswered, to_review, mine = status.unanswered, status.to_review, self._mine(annotator)
        for ticket, preview in status.previews.items():
            answer, done = mine.get(ticket), preview.id not in unanswered and ticket not in to_review
            items.append(
                Item(
                    ticket=ticket,
                    id=preview.id,
                    done=done,
                    mine=answer is not None,
                    label=answer.label if answer else None,
                    has_mask=bool(answer and answer.has_mask),
                    readings=status.review.disputes.get(ticket),
                )
            )
        schema = status.schema
        return Overview(
            classes=[*schema.classes, *[UNKNOWN] * status.open_set],
            masks=self._draws,
            several=target_for(schema).control == "choices",
            items=items,
        )

    def preview(self, ticket: str) -> Preview:
        if ticket not in self._status.previews:
            raise InputError("That sample is not in the queue. Reload the page.")
        return self._status.previews[ticket]

    def first_mask(self, ticket: str, annotator: str) -> Array | None:
        """The brush starts from the annotator's saved mask, or else from the model's, if there is one."""
        preview, answer = self.preview(ticket), self._mine(annotator).get(ticket)
        if answer and answer.has_mask:
            return self._answers.mask(answer)
        return self.previews.outline(preview) if preview.outline else None

    def answer(self, ticket: str, posted: PostedAnswer) -> None:
        # An erasure takes this lock too, so an answer is either erased with its sample or refused.
        with store.exclusive(self.folder.queue, wait=-1):
            preview, label, coding = (
                self.preview(ticket),
                posted.label,
                target_for(self._status.schema).coding,
            )
            names_a_class = label is not None and not (label == UNKNOWN and self._status.open_set)
            if names_a_class and (self._draws or coding.text(coding.target(str(label))) != label):
                raise InputError(f"'{str(label)[:60]}' is not an answer here.")
            mask = None if posted.mask is None else self._mask(preview, posted.mask)
            self._answers.add(ticket, posted.annotator, label, mask, ticket in self._status.review.disputes)

    @property
    def _draws(self) -> bool:
        return target_for(self._status.schema).control == "brush"

    def _mask(self, preview: Preview, runs: list[tuple[int, int]]) -> Array:
        indices, lengths = np.array(runs, np.int64).reshape(-1, 2).T
        fits = self._draws and lengths.sum() == math.prod(preview.grid)
        if not fits or indices.max() >= len(self._status.schema.classes):
            raise InputError("That mask does not fit the sample.")
        return np.repeat(indices.astype(np.uint8), lengths).reshape(preview.grid)

    def _mine(self, annotator: str) -> dict[str, PageAnswer]:
        """Of a disputed sample, only a verdict counts."""
        disputes = self._status.review.disputes
        answer = (given for given in self._status.page_answers if given.annotator == annotator.strip())
        return {given.ticket: given for given in answer if given.settles or given.ticket not in disputes}
