"""What passes between the server and a site. Each algorithm declares its requests beside these.

A message is JSON fields plus named arrays. Replies hold weights, counts and sums: never a sample, an id or
a per-sample value. Every request can be sent twice with the effect of once.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from feal.errors import FealError, InputError, Unfinished
from feal.federation.packing import packed, unpacked
from feal.maths.arrays import Arrays
from feal.schema import Plan, Schema, Summary
from feal.storage.records import LabelCounts


class Message(BaseModel):
    """A request or a reply."""

    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)

    arrays: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)

    def size(self) -> int:
        """Bytes of content, without any transport's framing."""
        return len(self.model_dump_json()) + sum(array.nbytes for array in packed(self.arrays).values())


class Describe(Message):
    """The server opens or resumes a run."""

    plan: Plan | None = None
    """The grid and intensity rule on which the site is to read its samples, once they are agreed."""


class Description(Message):
    """A site says what data it has. Where replies are masked, it gives only the data's form and the pool."""

    title: str = ""
    summary: Summary
    fingerprint: str = ""
    pool: int
    test: int | None
    parts: list[int] = Field(default_factory=list)
    drawn: int = 0
    warnings: list[str] = Field(default_factory=list)
    caveats: list[str] = Field(default_factory=list)
    """Those of the warnings that say why the scores flatter the model."""


class Amend(Message):
    """The run has grown: a site that is new, or that must learn of a class, takes on the agreed form."""

    agreed: Schema


class Request(Message):
    """The server asks for a statistic, or for a step, of one cycle."""

    cycle: int

    per_site: ClassVar[tuple[str, ...]] = ()
    """The fields that may differ between the sites of one masked sum."""


class LastCycle(BaseModel):
    """Where the previous cycle ended, as far as a query needs to know."""

    all_labels: bool
    omega: list[float] | None
    federation_counts: list[int]
    statistic: float | None


class Survey(Request):
    """The server asks what it must know of a pool to set budgets. Arrays: as in `Acquire`."""

    last: LastCycle
    thresholds: list[float]
    most: int


class Surveyed(Message):
    """How many samples, up to `most`, are over each threshold."""

    counts: list[int]


class Acquire(Request):
    """Choose and annotate the labels that `cycle` adds.

    Arrays: the previous cycle's global model under `model/`, and the strategy's sums under `sums/`.
    """

    budget: int
    agreed: Schema
    trained: bool = False
    """Whether the site trained in the previous cycle, whose labels it must then have."""
    last: LastCycle | None = None
    refit: bool = False
    """Whether the cycle only takes in changed labels. Nothing is then chosen or waited for."""


class Acquired(Message, LabelCounts):
    """The batch is labelled."""


class Waiting(Message):
    """Annotators have yet to answer. What is wrong with their answers is written down at the site."""

    unanswered: int
    refused: int


class Recheck(Request):
    """The server asks whether any label has changed since `cycle` took them."""

    classes: list[str]
    mask_values: list[list[str]]
    """A correction may give a class that is new to the run."""
    finished: bool
    """Whether the cycle is the run's last and is over. Otherwise it was interrupted."""


class Rechecked(Message):
    """Whether a label has changed, but not which, and how many answers the site refuses."""

    changed: bool
    refused: int


class Conclude(Request):
    """The run is finished. The site may drop all that a further cycle would not need."""

    keep: list[tuple[int, int]]


class Computed(Message):
    """Arrays: the statistic that was asked for."""


class Greet(Message):
    """The server asks for a new nonce, under which the next sums are masked."""


class Greeted(Message):
    """A centre's nonce, the centres of its roster, that roster's fingerprint, and what it consents to."""

    nonce: str
    cohort: list[str]
    roster: str
    min_centres: int
    site_scores: bool


class Sealed(Request):
    """One request for a masked sum, which is the same for all centres. Arrays: those of the request."""

    kind: str
    common: str
    """The fields that all centres share, as JSON."""
    parts: dict[str, dict[str, JsonValue]]
    """Each centre's `per_site` fields."""
    nonces: dict[str, str]
    serial: int
    """It rises with each request under these nonces."""
    learning: list[str]
    """The centres that have training labels. Each checks its own entry, so together they vouch for all."""
    own: bool
    """Whether the centres that agree to it are to add the arrays of their own scores."""


class Share(Message):
    """A centre's masked part of a sum."""

    of: str
    """The kind of request."""


class Stale(Message):
    """The centre has been restarted, or is past this request. All centres must be greeted again."""


class Failure(Message):
    """A request was not served. Sending it again cannot help when the cause is `bad_input`."""

    reason: str
    bad_input: bool = False
    unfinished: bool = False
    """The site ran out of time while it computed features. Asked again, it goes on from where it was."""

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        reason = str(error) if isinstance(error, FealError) else f"{type(error).__name__}: {error}"
        bad_input, unfinished = isinstance(error, InputError), isinstance(error, Unfinished)
        return cls(reason=reason, bad_input=bad_input, unfinished=unfinished)


class Transport(Protocol):
    """An engine's way of reaching the sites."""

    def sites(self) -> list[str]:
        """The names of the federation's sites."""

    def exchange(self, requests: Mapping[str, Message]) -> dict[str, Message]:
        """Each named site's reply to its request; a `Failure` where it raised, vanished or timed out."""

    def flush(self) -> None:
        """Return once what the sites have done so far would survive a crash."""


def encode(message: Message) -> tuple[str, str, Arrays]:
    """A message as its kind, its JSON fields and its arrays."""
    return type(message).__name__, message.model_dump_json(), packed(message.arrays)


def decode(kind: str, fields: str, arrays: Arrays) -> Message:
    """The inverse of `encode`. Raises `ValueError` for anything that is not a well-formed message."""
    return kind_named(kind).model_validate_json(fields).model_copy(update={"arrays": unpacked(arrays)})


def kind_named(name: str) -> type[Message]:
    kinds = {kind.__name__: kind for kind in _descendants(Message)}
    if name not in kinds:
        raise ValueError(f"unknown kind of message '{name}'")
    return kinds[name]


def _descendants(kind: type[Message]) -> list[type[Message]]:
    return [found for child in kind.__subclasses__() for found in (child, *_descendants(child))]
