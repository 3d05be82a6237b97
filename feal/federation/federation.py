"""Requests to the sites, with retries, a quorum, and an account of time and bytes."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np

from feal.config.sections import FaultsConfig
from feal.errors import FealError, InputError
from feal.federation.messages import Computed, Failure, Message, Transport
from feal.federation.statistic import Asked, Statistic, departure
from feal.maths.arrays import Arrays, add_to
from feal.progress import Event, Progress
from feal.storage.records import Cost, CycleRecord

Reply = TypeVar("Reply", bound=Message)
OPENING = "the opening"
REPLY_BYTES = 128 << 20
"""Sites are asked a few at a time, where their replies together would be larger than this."""


class Sum(NamedTuple):
    total: Arrays
    sites: list[str]
    """Those that answered."""


class Federation:
    """Costs, absences and notes go into `record`, which the cycle loop replaces for each cycle."""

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
        """Those of the present sites that have labels."""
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

    def sum(self, statistic: Statistic[Asked], request: Asked, sites: Iterable[str], step: str) -> Sum:
        """A statistic, added up in site-name order as the replies come. None of them is kept."""
        result = Sum({}, [])
        for site, arrays in self.stream(statistic, dict.fromkeys(sites, request), step):
            add_to(result.total, arrays)
            result.sites.append(site)
        return result

    def each(
        self, statistic: Statistic[Asked], requests: Mapping[str, Asked], step: str
    ) -> dict[str, Arrays]:
        """A statistic from each site, for what needs them apart. The requests share one layout."""
        layout = statistic.layout(next(iter(requests.values()))) if requests else {}
        replies = self.ask(requests, Computed, step, lambda reply: departure(reply.arrays, layout))
        return {site: reply.arrays for site, reply in replies.items()}

    def stream(
        self, statistic: Statistic[Asked], requests: Mapping[str, Asked], step: str
    ) -> Iterator[tuple[str, Arrays]]:
        """The same, one site after another, so that the caller need not hold all replies at once."""
        layout, sites = statistic.layout(next(iter(requests.values()))) if requests else {}, sorted(requests)
        size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in layout.values())
        at_once = max(1, REPLY_BYTES // max(size, 1))
        absent: dict[str, str] = {}
        for start in range(0, len(sites), at_once):
            some = {site: requests[site] for site in sites[start : start + at_once]}
            replies, failures = self._gather(some, Computed, lambda r: departure(r.arrays, layout))
            absent |= failures
            for site in list(replies):
                yield site, replies.pop(site).arrays
        self.excuse(absent, step)

    def ask(
        self,
        requests: Mapping[str, Message],
        expected: type[Reply] | tuple[type[Reply], ...],
        step: str,
        fault: Callable[[Reply], str | None] = lambda _: None,
        everyone: bool = False,
    ) -> dict[str, Reply]:
        """Sound replies in site-name order. `fault` says what is wrong with a reply, if anything is."""
        replies, absent = self._gather(requests, expected, fault)
        self.excuse(absent, step, tolerated=not everyone)
        return replies

    def _gather(
        self,
        requests: Mapping[str, Message],
        expected: type[Reply] | tuple[type[Reply], ...],
        fault: Callable[[Reply], str | None],
    ) -> tuple[dict[str, Reply], dict[str, str]]:
        """The replies, and why each other site has none after all retries."""
        replies: dict[str, Reply] = {}
        failures: dict[str, str] = {}
        for _ in range(self._faults.retries + 1):
            if not (pending := {site: request for site, request in requests.items() if site not in replies}):
                break
            received = self._exchange(pending)
            for site in pending:
                reply = received.get(site, Failure(reason="it did not answer"))
                if isinstance(reply, Failure) and reply.bad_input:
                    raise InputError(f"At site '{site}': {reply.reason}")
                if not isinstance(reply, expected):
                    failures[site] = (
                        reply.reason if isinstance(reply, Failure) else "it sent the wrong kind of reply"
                    )
                elif problem := _not_finite(reply.arrays) or fault(reply):
                    failures[site] = problem
                else:
                    replies[site] = reply
        return dict(sorted(replies.items())), {s: why for s, why in failures.items() if s not in replies}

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


def _not_finite(arrays: Arrays) -> str | None:
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf":
            return f"it sent {name} as {array.dtype}"
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            return f"it sent NaN or infinity in {name}; a lower train.learning_rate may help"
    return None
