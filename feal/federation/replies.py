"""What a reply must look like. A site checks it before it leaves, and the server again when it arrives."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from feal.federation import messages
from feal.federation.messages import Message
from feal.federation.statistic import Layout, departure
from feal.targets import target_for

Reply = TypeVar("Reply", bound=Message)
_KINDS: dict[type[Message], tuple[type[Message], ...]] = {
    messages.Describe: (messages.Description,),
    messages.Survey: (messages.Surveyed,),
    messages.Acquire: (messages.Acquired, messages.Waiting),
    messages.Recheck: (messages.Rechecked,),
    messages.Greet: (messages.Greeted,),
    messages.Sealed: (messages.Share, messages.Stale),
}
"""The kinds of reply to each request. Any other request is answered by `Computed`."""


def malformed(request: Message, reply: Message, layout: Layout) -> str | None:
    """Say how a reply departs from the kind, the fields or the `layout` of arrays that was asked for."""
    if not isinstance(reply, _KINDS.get(type(request), messages.Computed)):
        return "it gave the wrong kind of reply"
    match request, reply:
        case messages.Acquire(), messages.Acquired() if not _adds_up(request, reply):
            return "its counts are malformed"
        case messages.Survey(thresholds=thresholds), messages.Surveyed(counts=counts):
            if len(counts) != len(thresholds) or (np.diff([0, *counts]) < 0).any():
                return "its survey is malformed"
        case _, messages.Stale():
            return departure(reply.arrays, {})
    return departure(reply.arrays, layout)


def _adds_up(request: messages.Acquire, reply: messages.Acquired) -> bool:
    target = target_for(request.agreed)
    width = target.class_counts(target.blank()[1]).shape[1]
    by_class = reply.training_counts, reply.validation_counts
    are_sound = all(len(c) == width and min(c) >= 0 for c in by_class) and reply.training <= sum(by_class[0])
    # Where replies are masked, the counts by class are withheld.
    return (are_sound or not any(by_class)) and 0 <= reply.training <= reply.labels and reply.remaining >= 0


def not_finite(reply: Message) -> str | None:
    """Say where a well-formed reply holds NaN or infinity."""
    for name, array in reply.arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            return f"it sent NaN or infinity in {name}; a lower train.learning_rate may help"
    return None


def of_kind(kind: type[Reply], replies: Mapping[str, Message]) -> dict[str, Reply]:
    return {site: reply for site, reply in replies.items() if isinstance(reply, kind)}
