"""People label a site's samples through this class. The page is one such caller."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from feal.annotation import answer_store, answers, intake
from feal.annotation.answer_store import CHANGED, AnswerStore, Sample, packed, unpacked
from feal.annotation.answers import PAGE, Given, State
from feal.annotation.previews import Preview, PreviewStore
from feal.config.data import UNKNOWN
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import IGNORED, Schema, name_key
from feal.storage.folders import SiteFolder
from feal.targets import target_for

LEASE_SECONDS = 300
Mode = Literal["label", "second", "review"]
Which = Literal["mine", "skipped", "settled", "disputed", "open", "all"]
_MINE = "FROM history WHERE who = :who AND history.ticket = samples.ticket"
_MY_LABEL = f"(SELECT label {_MINE} ORDER BY sequence DESC LIMIT 1)"
_OTHERS_LEASE = "FROM leases WHERE leases.ticket = samples.ticket AND until > :now AND who != :who"
_FREE = f"NOT EXISTS (SELECT 1 {_OTHERS_LEASE})"
_BEGUN = [f"ticket IN (SELECT ticket FROM {table} WHERE who = :who)" for table in ("drafts", "leases")]
_ONWARD = "place > :place", "place <= :place"
_WANTED: dict[Mode, str] = {
    "label": "state = 'open'",
    # The plus has SQLite walk the queue in order, and stop early, where it would sort all answered samples.
    "second": f"+state IN ('labelled', 'skipped') AND NOT EXISTS (SELECT 1 {_MINE})",
    "review": "state = 'disputed'",
}
_LISTS: dict[Which, str] = {
    "mine": f"EXISTS (SELECT 1 {_MINE})",
    "skipped": f"(state = 'skipped' OR EXISTS (SELECT 1 {_MINE}) AND {_MY_LABEL} IS NULL)",
    "settled": "state = 'labelled'",
    "disputed": "state = 'disputed'",
    "open": "state = 'open'",
    "all": "1",
}


class Item(BaseModel):
    """A sample as one reader sees it."""

    ticket: str
    id: str
    cycle: int
    audit: bool
    state: State
    reviewed: bool
    mine: Given | None
    settled: Given | None
    """The answer whose label the next fit uses."""
    readings: list[Given]
    """While the sample is disputed, who says what."""
    has_draft: bool
    held_by: str | None
    """Another reader who is looking at it."""


class Listing(BaseModel):
    """One page of a list, and the length of the whole."""

    items: list[Item]
    total: int


class Counts(BaseModel):
    """How far a site's labelling has come."""

    open: int
    skipped: int
    disputed: int
    second: int
    """The samples that others have answered, and this reader has not."""
    total: int
    batch: int
    """The samples of the latest cycle."""
    mine: int
    changed: int
    """The labels that have changed since a run took them."""


class Draft(NamedTuple):
    """Work that a reader has not saved as an answer. Nothing is trained on it."""

    label: str | None = None
    mask: Array | None = None


class Labelling:
    """A site's queue, for any number of readers, threads and processes. All that lasts is on the disk."""

    def __init__(self, site: Path) -> None:
        self.folder = SiteFolder(site)
        self.previews, self._lock = PreviewStore(self.folder), threading.Lock()
        self._batches: dict[int, tuple[object, dict[str, Preview]]] = {}

    @property
    def schema(self) -> Schema:
        return self.folder.schema()

    @property
    def open_set(self) -> bool:
        with self._open() as book:
            return bool(book.note("unknown"))

    def preview(self, ticket: str) -> Preview:
        with self._open() as book:
            return self._preview(_sample(book, ticket))

    def item(self, ticket: str, reader: str) -> Item:
        with self._open() as book:
            return self._item(book, _sample(book, ticket), reader)

    def next(self, reader: str, mode: Mode = "label", after: str | None = None, count: int = 1) -> list[Item]:
        """Lease the reader the next samples that need an answer. If others hold them all, only name them.

        The search starts behind the ticket `after`. Without one, the reader's unfinished work comes first.
        """
        with self._open() as book:
            now, who, behind = time.time(), _who(reader), book.samples("shown AND ticket = ?", after)
            values = {"who": who, "now": now, "place": behind[0].place if behind else -1, "count": count}

            def search(conditions: Iterable[str]) -> list[str]:
                found: dict[str, None] = {}
                for condition in conditions:
                    chosen = f"shown AND {_WANTED[mode]} AND {condition} ORDER BY place LIMIT :count"
                    if len(found) < count:
                        found |= dict(
                            book.execute(f"SELECT ticket, NULL FROM samples WHERE {chosen}", values)
                        )
                return list(found)[:count]

            free = search(f"{part} AND {_FREE}" for part in (_ONWARD if behind else (*_BEGUN, *_ONWARD)))
            book.execute("DELETE FROM leases WHERE who = ? OR until <= ?", [who, now])
            for ticket in free:
                _lease(book, ticket, reader)
            return [self._item(book, book.sample(ticket), reader) for ticket in free or search(_ONWARD)]

    def items(
        self, reader: str, which: Which = "mine", label: str | None = None, offset: int = 0, limit: int = 50
    ) -> Listing:
        """List samples. A reader's own come newest first, and `label` is then the class that they gave."""
        with self._open() as book:
            column, order = "label", "place"
            if which == "mine":
                column, order = _MY_LABEL, f"(SELECT max(sequence) {_MINE}) DESC"
            chosen = f"FROM samples WHERE shown AND {_LISTS[which]}"
            if label is not None and target_for(book.schema).multilabel:
                chosen += f" AND instr('|' || {column} || '|', '|' || :label || '|')"
            elif label is not None:
                chosen += f" AND {column} = :label"
            values = {"who": _who(reader), "label": label, "offset": offset, "limit": limit}
            (total,) = book.execute(f"SELECT count(*) {chosen}", values).fetchone()
            page = book.execute(
                f"SELECT ticket {chosen} ORDER BY {order} LIMIT :limit OFFSET :offset", values
            )
            items = [self._item(book, book.sample(ticket), reader) for (ticket,) in page.fetchall()]
            return Listing(items=items, total=total)

    def answer(
        self,
        ticket: str,
        reader: str,
        label: str | None = None,
        mask: Array | None = None,
        settles: bool = False,
    ) -> Item:
        """Save a reader's own answer, or a verdict that `settles` the sample over all readers.

        With neither a label nor a mask it is a skip. It is on the disk when this returns.
        """
        with self._open() as book:
            sample, history, who = _sample(book, ticket), book.history(ticket), _who(reader)
            if label is not None and mask is not None:
                raise InputError("An answer is a label or a mask, and cannot be both.")
            given = Given(reader.strip(), PAGE, None if label is None else _checked(book, label))
            settles = settles or answers.amends_verdict(given, history, sample.state)
            book.add(ticket, replace(given, settles=settles), self._fitting(book, sample, mask))
            for table in "drafts", "leases":
                book.execute(f"DELETE FROM {table} WHERE who = ? AND ticket = ?", [who, ticket])
            book.set_note("readers", [given.reader, *(r for r in book.note("readers", []) if _who(r) != who)])
            return self._item(book, book.sample(ticket), reader)

    def history(self, ticket: str) -> list[Given]:
        with self._open() as book:
            return list(map(_shown, book.history(_sample(book, ticket).ticket)))

    def mask(self, ticket: str, sequence: int) -> Array:
        """Give the mask of one of a sample's answers, on its preview's grid."""
        with self._open() as book:
            sample = _sample(book, ticket)
            for given in book.history(ticket):
                if given.sequence == sequence and given.has_mask:
                    return book.mask(sample, given, self._preview(sample).grid)
        raise InputError("That answer has no mask.")

    def first_mask(self, ticket: str, reader: str, settled: bool = False) -> Array | None:
        """The brush starts from a draft, or the `settled` mask, or the reader's own, or the model's."""
        if (draft := self.draft(ticket, reader)) and draft.mask is not None:
            return draft.mask
        item, preview = self.item(ticket, reader), self.preview(ticket)
        for given in (item.settled if settled else None), item.mine:
            if given and given.has_mask:
                return self.mask(ticket, given.sequence)
        return self.previews.outline(preview) if preview.outline else None

    def hold(self, ticket: str, reader: str) -> None:
        """Lease a sample to the reader who is looking at it, or renew the lease."""
        with self._open() as book:
            _lease(book, _sample(book, ticket).ticket, reader)

    def release(self, reader: str) -> None:
        """End a reader's leases."""
        with self._open() as book:
            book.execute("DELETE FROM leases WHERE who = ?", [_who(reader)])

    def save_draft(self, ticket: str, reader: str, draft: Draft) -> None:
        with self._open() as book:
            mask = packed(self._fitting(book, _sample(book, ticket), draft.mask))
            book.execute("REPLACE INTO drafts VALUES (?, ?, ?, ?)", [_who(reader), ticket, draft.label, mask])
            _lease(book, ticket, reader)

    def draft(self, ticket: str, reader: str) -> Draft | None:
        with self._open() as book:
            query = "SELECT label, mask FROM drafts WHERE who = ? AND ticket = ?"
            found = book.execute(query, [_who(reader), ticket]).fetchone()
        return Draft(found[0], unpacked(found[1]) if found[1] else None) if found else None

    def drop_draft(self, ticket: str, reader: str) -> None:
        with self._open() as book:
            book.execute("DELETE FROM drafts WHERE who = ? AND ticket = ?", [_who(reader), ticket])

    def counts(self, reader: str) -> Counts:
        with self._open() as book:
            who = name_key(reader)
            (mine,) = book.execute(
                "SELECT count(DISTINCT ticket) FROM history WHERE who = ?", [who]
            ).fetchone()
            tally = book.tally()
            # Counting the reader's own samples by their state would take longer with every answer.
            is_mine = "EXISTS (SELECT 1 FROM history WHERE who = ? AND history.ticket = samples.ticket)"
            mine -= book.count(f"NOT shown AND {is_mine}", who)
            undisputed = mine - book.count(f"state = 'disputed' AND shown AND {is_mine}", who)
            return Counts(
                open=tally["open"],
                skipped=tally["skipped"],
                disputed=tally["disputed"],
                second=tally["labelled"] + tally["skipped"] - undisputed,
                total=tally.total(),
                batch=book.note("batch", 0),
                mine=mine,
                changed=book.count(CHANGED),
            )

    def readers(self) -> list[str]:
        """List the names under which answers were saved here, the latest first."""
        with self._open() as book:
            return list(book.note("readers", []))

    def problems(self) -> list[str]:
        """Say why answers in the queue's files are refused."""
        with self._open() as book:
            return list(book.note("problems", []))

    @contextmanager
    def _open(self) -> Iterator[AnswerStore]:
        if not self.folder.roster.exists():
            raise InputError("This queue was written by an earlier feal. Run the study's command once more.")
        with self._lock, answer_store.opened(self.folder, self.schema) as book:
            intake.refresh(book)
            book.commit()  # A request that is refused undoes none of that.
            yield book

    def _preview(self, sample: Sample) -> Preview:
        cycle = sample.cycle or 0
        state = self.folder.previews(cycle).stat()
        stamp = state.st_ino, state.st_mtime_ns, state.st_size
        if self._batches.get(cycle, [None])[0] != stamp:
            batch = self.previews.of_cycle(cycle)
            self._batches[cycle] = stamp, {card.ticket: card for card in batch.cards} if batch else {}
        return self._batches[cycle][1][sample.ticket]

    def _item(self, book: AnswerStore, sample: Sample, reader: str) -> Item:
        history, who = book.history(sample.ticket), _who(reader)
        values = {"who": who, "ticket": sample.ticket, "now": time.time()}
        held_by, has_draft = book.execute(
            f"SELECT (SELECT reader {_OTHERS_LEASE}), "
            "EXISTS (SELECT 1 FROM drafts WHERE who = :who AND drafts.ticket = :ticket) "
            "FROM samples WHERE ticket = :ticket",
            values,
        ).fetchone()
        return Item(
            ticket=sample.ticket,
            id=sample.id,
            cycle=sample.cycle or 0,
            audit=self._preview(sample).audit,
            state=sample.state,
            reviewed=answers.is_reviewed(history),
            mine=next((_shown(given) for given in reversed(history) if given.who == who), None),
            settled=next((_shown(given) for given in history if given.sequence == sample.settled), None),
            readings=list(map(_shown, answers.standing(history))) if sample.state == "disputed" else [],
            has_draft=has_draft,
            held_by=held_by,
        )

    def _fitting(self, book: AnswerStore, sample: Sample, mask: Array | None) -> Array | None:
        if mask is None:
            return None
        fits = book.masks and mask.shape == self._preview(sample).grid and mask.dtype.kind in "iub"
        if not fits or mask.min() < 0 or mask.max() >= len(book.schema.classes):
            raise InputError("That mask does not fit the sample.")
        return np.ascontiguousarray(mask, np.uint8)


def _sample(book: AnswerStore, ticket: str) -> Sample:
    if not (found := book.samples("shown AND ticket = ?", ticket)):
        raise InputError("That sample is not in the queue. Reload the page.")
    return found[0]


def _who(reader: str) -> str:
    if not reader.strip():
        raise InputError("Give your name first. It is saved with each answer.")
    return name_key(reader)


def _checked(book: AnswerStore, label: str) -> str | None:
    """Refuse a label unless it is written as feal writes it. One that is sure of nothing is a skip."""
    if label == UNKNOWN and book.note("unknown"):
        return label
    coding = target_for(book.schema).coding
    if book.masks or coding.text(target := coding.target(label)) != label:
        raise InputError(f"'{label[:60]}' is not an answer here.")
    return None if target.ndim and (target == IGNORED).all() else label


def _lease(book: AnswerStore, ticket: str, reader: str) -> None:
    lease = ticket, _who(reader), reader.strip(), time.time() + LEASE_SECONDS
    book.execute("REPLACE INTO leases VALUES (?, ?, ?, ?)", lease)


def _shown(given: Given) -> Given:
    """A mask's label is the name of a file, which is of no use to a reader."""
    return replace(given, label=None) if given.has_mask else given
