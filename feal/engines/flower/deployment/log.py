"""A centre notes every reply before it leaves, as one line of JSON."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field, ValidationError

from feal.storage import access, store
from feal.storage.folders import CentreFolder

if TYPE_CHECKING:
    from feal.federation.messages import Message


class Entry(BaseModel):
    """One reply. Its fields are kept whole, and of its arrays the shapes and a digest."""

    time: str = Field(default_factory=lambda: datetime.now().astimezone().isoformat(timespec="seconds"))
    study: str = ""
    cycle: int | None = None
    request: str
    reply: str
    masked: bool = False
    bytes: int
    fields: dict[str, Any]
    arrays: dict[str, list[int]] = Field(default_factory=dict)
    sha256: str = ""

    @property
    def form(self) -> str:
        return "masked" if self.masked else "plain"

    @classmethod
    def of(cls, study: str, request: "Message", reply: "Message") -> "Entry":
        from feal.federation.messages import Share

        digest = hashlib.sha256()
        for array in reply.arrays.values():
            digest.update(array.tobytes())
        return cls(
            study=study,
            cycle=getattr(request, "cycle", None),
            request=getattr(request, "kind", type(request).__name__),
            reply=type(reply).__name__,
            masked=isinstance(reply, Share),
            bytes=reply.size(),
            fields=json.loads(reply.model_dump_json()),
            arrays={name: list(array.shape) for name, array in reply.arrays.items()},
            sha256=digest.hexdigest() if reply.arrays else "",
        )


def append(state: CentreFolder, entry: Entry) -> None:
    try:
        with access.touch(state.replies).open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            cut_short = file.read(1) not in (b"", b"\n")
            file.write(b"\n" * cut_short + entry.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise store.unwritable(state.replies, error) from error


def entries(state: CentreFolder) -> Iterator[Entry]:
    """Yield the replies in order. A line that a crash cut short is of a reply that never left."""
    if state.replies.exists():
        with state.replies.open("rb") as file:
            for line in file:
                with suppress(ValidationError):
                    yield Entry.model_validate_json(line)
