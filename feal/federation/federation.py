"""The server's side of every exchange: retries, checks, a quorum, and an account of time and bytes."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from feal.config.federation import FaultsConfig
from feal.errors import FealError, InputError
from feal.federation.messages import Failure, Message, Transport
from feal.federation.replies import malformed, not_finite
from feal.federation.statistic import Asked, Layout, Statistic
from feal.maths.arrays import Arrays, add_to
from feal.progress import Event, Progress
from feal.storage.records import Cost, CycleRecord

OPENING = "the opening"
REPLY_BYTES = 128 << 20
"""Sites are asked a few at a time, where their replies together would be larger than this."""


class Federation:
    """The sites as the server sees them. Every reply comes in by `_receive`.

    Costs, absences and notes go into `record`, which the cycle loop replaces for each cycle.
    """

    def __init__(self, transport: Transport, faults: FaultsConfig, progress: Progress) -> None:
        self.transport, self.progress = transport, progress
        self.members = sorted(transport.sites())
        """The sites that answered when the run was opened."""
        self.roll = list(self.members)
        """All of the run's sites, of which the quorum is a share."""
        self._record = CycleRecord(cycle=0)
        self._faults = faults
        self._cost = Cost()

    @property
    def record(self) -> CycleRecord:
        return self._record

    @record.setter
    def record(self, record: CycleRecord) -> None:
        self._record = record
        self._mark(sorted(set(self.roll) - set(self.members)), OPENING)

    @property
    def present(self) -> list[str]:
        return sorted(set(self.record.present) & set(self.members))

    @property
    def labelled(self) -> list[str]:
        """The present sites that have labels."""
        return [site for site in self.present if self.record.holdings[site].labels]

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        cost = self._cost = self.record.costs.setdefault(name, Cost())
        start = time.perf_counter()
        yield
        cost.seconds += time.perf_counter() - start

    def note(self, text: str) -> None:
        if text not in self.record.notes:
            self.record.notes.append(text)
            self.progress(Event(text=text))

    def sum(
        self, statistic: Statistic[Asked], request: Asked, sites: Iterable[str], step: str
    ) -> tuple[Arrays, list[str]]:
        """A statistic's total, and the sites in it. Replies are added in site-name order, and not kept."""
        total, answered = Arrays(), []
        for site, arrays in self.stream(statistic, dict.fromkeys(sites, request), step):
            add_to(total, arrays)
            answered.append(site)
        return total, answered

    def each(
        self, statistic: Statistic[Asked], requests: Mapping[str, Asked], step: str
    ) -> dict[str, Arrays]:
        """A statistic from each site, for what needs them apart. The requests share one layout."""
        replies, absent = self._receive(requests, _layout(statistic, requests))
        self.excuse(absent, step)
        return {site: reply.arrays for site, reply in replies.items()}

    def stream(
        self, statistic: Statistic[Asked], requests: Mapping[str, Asked], step: str
    ) -> Iterator[tuple[str, Arrays]]:
        """A statistic from one site after another, so that the caller need not hold all replies at once."""
        layout, sites = _layout(statistic, requests), sorted(requests)
        size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in layout.values())
        at_once = max(1, REPLY_BYTES // max(size, 1))
        absent: dict[str, str] = {}
        for start in range(0, len(sites), at_once):
            some = {site: requests[site] for site in sites[start : start + at_once]}
            replies, failures = self._receive(some, layout)
            absent |= failures
            for site in list(replies):
                yield site, replies.pop(site).arrays
        self.excuse(absent, step)

    def ask(self, requests: Mapping[str, Message], step: str, everyone: bool = False) -> dict[str, Message]:
        """The replies to requests that ask for no arrays. With `everyone`, no site may be absent."""
        replies, absent = self._receive(requests, {})
        self.excuse(absent, step, tolerated=not everyone)
        return replies

    def _receive(
        self, requests: Mapping[str, Message], layout: Layout
    ) -> tuple[dict[str, Message], dict[str, str]]:
        """The sound replies in site-name order, and why each other site has none after all retries."""
        replies: dict[str, Message] = {}
        absent: dict[str, str] = {}
        for _ in range(self._faults.retries + 1):
            if not (pending := {site: request for site, request in requests.items() if site not in replies}):
                break
            received, absent = self._exchange(pending), {}
            for site, request in pending.items():
                reply = received.get(site) or Failure(reason="it did not answer")
                if isinstance(reply, Failure):
                    if reply.bad_input:
                        raise InputError(f"At site '{site}': {reply.reason}")
                    absent[site] = reply.reason
                elif fault := malformed(request, reply, layout) or not_finite(reply):
                    absent[site] = fault
                else:
                    replies[site] = reply
        return dict(sorted(replies.items())), absent

    def excuse(self, absent: Mapping[str, str], step: str, tolerated: bool = True) -> None:
        """Go on without these sites if the quorum allows, and stop otherwise."""
        if not absent:
            return
        account = " ".join(
            f"Site '{site}' failed in {step}: {why.rstrip('.')}." for site, why in absent.items()
        )
        # A site that missed the cycle's query sits the cycle out, and is no part of its quorum.
        left = set(self.present if self.record.present else self.members) - set(absent)
        if not tolerated or len(left) < max(1, math.ceil(self._faults.quorum * len(self.roll) - 1e-9)):
            raise FealError(f"{account} The run is saved, and the same command resumes it.")
        self.progress(Event(text=f"{account} Going on without."))
        self._mark(absent, step)

    def _mark(self, absent: Iterable[str], step: str) -> None:
        for site in absent:
            if step not in (missed := self.record.absent.setdefault(site, [])):
                missed.append(step)

    def _exchange(self, requests: Mapping[str, Message]) -> dict[str, Message]:
        replies = self.transport.exchange(requests)
        self._cost.exchanges += 1
        self._cost.bytes_to_sites += sum(request.size() for request in requests.values())
        self._cost.bytes_from_sites += sum(reply.size() for reply in replies.values())
        return replies


def _layout(statistic: Statistic[Asked], requests: Mapping[str, Asked]) -> Layout:
    return statistic.layout(next(iter(requests.values()))) if requests else {}
