"""The one way out of a site. Every reply of every kind, on every engine, leaves by `respond`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from feal.errors import FealError
from feal.federation.messages import Failure, Message, Share
from feal.federation.replies import malformed
from feal.federation.statistic import Layout
from feal.site.masking import Centre, Masker


class Responder(Centre, Protocol):
    """What the way out needs of a site."""

    masker: Masker | None
    """A real centre has one, and so has a site that rehearses being one."""

    def layout(self, request: Message) -> Layout:
        """The arrays that the reply is to hold."""


Step = Callable[[Responder | None, Message, Message], Message]
"""A step takes the site, the request and the reply, and gives the reply that goes on.

The site is None if it could not be opened. A step that raises turns the reply into a `Failure`, which passes
the later steps too.
"""


def check_layout(site: Responder | None, request: Message, reply: Message) -> Message:
    """Keep back a reply that holds other things than were asked for, such as a value for each sample."""
    if not site or isinstance(reply, Failure | Share):  # A share was checked before it was masked.
        return reply
    if fault := malformed(request, reply, site.layout(request)):
        raise FealError(f"it kept its reply back, since {fault}")
    return reply


STEPS: list[Step] = [check_layout]


def respond(request: Message, open_site: Callable[[], AbstractContextManager[Responder]]) -> Message:
    """Have a site answer, and pass its reply through `STEPS`. Whatever goes wrong becomes the reply.

    Masking comes first, while the site is still held, since it must see the request before the site does.
    """
    site = None
    try:
        with open_site() as site:
            reply = site.masker.answer(site, request) if site.masker else site.answer(request)
    except Exception as error:
        reply = Failure.of(error)
    for step in STEPS:
        try:
            reply = step(site, request, reply)
        except Exception as error:
            reply = Failure.of(error)
    return reply
