"""The server's side of every exchange: retries, checks, a quorum, and an account of time and bytes."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from feal.config.federation import FaultsConfig
from feal.errors import FealError, InputError, listed
from feal.federation.cohort import Cohort, MaskedSum
from feal.federation.messages import Failure, Greet, Greeted, Message, Transport
from feal.federation.replies import malformed, not_finite, of_kind
from feal.federation.statistic import Asked, Layout, Statistic
from feal.maths.arrays import Arrays, add_to
from feal.progress import Event, Progress
from feal.storage.records import Cost, CycleRecord

OPENING = "the opening"
REPLY_BYTES = 128 << 20
"""Sites are asked a few at a time, where their replies together would be larger than this."""
CENTRES_AT_ONCE = 16
"""But so many real centres always work side by side, since none should wait for another to train."""


class Absent(FealError):
    """The run cannot go on without some sites. `sites` says why each gave no answer."""

    def __init__(self, text: str, sites: Mapping[str, str] | None = None) -> None:
        super().__init__(text)
        self.sites = dict(sites or {})


class Federation:
    """The sites as the server sees them. Every reply comes in by `_receive`.

    Costs, absences and notes go into `record`, which the cycle loop replaces for each cycle.
    """

    def __init__(
        self,
        transport: Transport,
        faults: FaultsConfig,
        progress: Progress,
        secure: bool = False,
        real: bool = False,
    ) -> None:
        self.transport, self.progress = transport, progress
        self.secure = secure
        """Whether replies are masked, so that arrays can be had only as a sum over all sites."""
        self.guarded = secure or real
        """Whether the sites are real centres, or rehearse being so."""
        self.members = sorted(transport.sites())
        """The sites that answered when the run was opened."""
        self.roll = list(self.members)
        """All of the run's sites, of which the quorum is a share."""
        self._record = CycleRecord(cycle=0)
        self._faults = faults
        self._cost = Cost()
        self._cohort: Cohort | None = None
        self._was_busy = False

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

    @property
    def learning(self) -> list[str]:
        """The present sites that have labels to train on."""
        return [site for site in self.present if self.record.holdings[site].training]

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
        """A statistic's total over the sites that have something to add to it, and those that are in it."""
        total, answered = Arrays(), []
        if self.secure and (answered := sorted(sites)):
            return self._masked(statistic, dict.fromkeys(self.members, request), step)[0], answered
        for site, arrays in self.stream(statistic, dict.fromkeys(sites, request), step):
            add_to(total, arrays)
            answered.append(site)
        return total, answered

    def tally(
        self,
        statistic: Statistic[Asked],
        requests: Mapping[str, Asked],
        step: str,
        apart: Callable[[str], bool] = lambda site: False,
    ) -> tuple[Arrays, dict[str, Arrays]]:
        """The total of the arrays that are summed, without the sites `apart`, and each site's own arrays.

        Where replies are masked, no site is apart, and only centres that agree to it give their own.
        """
        if self.secure:
            return self._masked(statistic, requests, step, own=True)
        total, own = Arrays(), {}
        for site, arrays in self.stream(statistic, requests, step):
            add_to(total, {n: a for n, a in arrays.items() if statistic.is_summed(n) and not apart(site)})
            own[site] = {name: array for name, array in arrays.items() if statistic.is_own(name)}
        return total, own

    def each(
        self, statistic: Statistic[Asked], requests: Mapping[str, Asked], step: str
    ) -> dict[str, Arrays]:
        """A statistic from each site, for what needs them apart. The requests share one layout."""
        layout = self._plain_layout(statistic, requests)
        replies, absent = self._receive(requests, lambda _: layout)
        self.excuse(absent, step)
        return {site: reply.arrays for site, reply in replies.items()}

    def stream(
        self, statistic: Statistic[Asked], requests: Mapping[str, Asked], step: str
    ) -> Iterator[tuple[str, Arrays]]:
        """A statistic from one site after another, in the order of their names."""
        layout = self._plain_layout(statistic, requests)
        for site, reply in self._in_turn(requests, lambda _: layout, step):
            yield site, reply.arrays

    def cohort(self, step: str) -> Cohort:
        """The centres of a masked run. They are greeted at first, and again when one has restarted."""
        if not self._cohort:
            cohort = Cohort(of_kind(Greeted, self.ask(dict.fromkeys(self.members, Greet()), step)))
            away = [site for site in cohort.names if site not in self.members]
            self.excuse(dict.fromkeys(away, "it is in the roster, but is not connected"), step)
            self._cohort = cohort
        return self._cohort

    def _masked(
        self, statistic: Statistic[Asked], requests: Mapping[str, Asked], step: str, own: bool = False
    ) -> tuple[Arrays, dict[str, Arrays]]:
        """Add up all centres' shares. A restart is no failure, so it is allowed for even without retries.

        A centre that is interrupted over its features restarts too, and that is not held against it.
        """
        tries = self._faults.retries + 2
        while tries:
            self._was_busy = False
            masked = MaskedSum(self.cohort(step), statistic, requests, self.learning, own)
            for site, reply in self._in_turn(masked.requests, masked.layout_at, step):
                masked.add(site, reply)
            if not masked.stale:
                break
            self._cohort, tries = None, tries - (not self._was_busy)
        self.excuse(dict.fromkeys(masked.stale, "it restarted each time that it was asked"), step)
        if masked.exposed:
            self.note(
                f"No centre's own scores were asked for: '{masked.exposed}' alone keeps its own, and they "
                "would follow from the others' by subtraction."
            )
        return masked.total(step), masked.own

    def _plain_layout(self, statistic: Statistic[Asked], requests: Mapping[str, Asked]) -> Layout:
        layout = statistic.layout(next(iter(requests.values()))) if requests else {}
        if layout and self.secure:
            raise FealError(f"{statistic.request.__name__} needs each site's reply, but replies are masked.")
        return layout

    def _in_turn(
        self, requests: Mapping[str, Message], layout_at: Callable[[str], Layout], step: str
    ) -> Iterator[tuple[str, Message]]:
        """Ask a few sites at a time, so that the caller need not hold all replies at once."""
        sites = sorted(requests)
        forms = layout_at(sites[0]).values() if sites else ()
        size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in forms)
        at_once = max(CENTRES_AT_ONCE if self.guarded else 1, REPLY_BYTES // max(size, 1))
        absent: dict[str, str] = {}
        for start in range(0, len(sites), at_once):
            some = {site: requests[site] for site in sites[start : start + at_once]}
            replies, failures = self._receive(some, layout_at)
            absent |= failures
            for site in list(replies):
                yield site, replies.pop(site)
        self.excuse(absent, step)

    def ask(self, requests: Mapping[str, Message], step: str, everyone: bool = False) -> dict[str, Message]:
        """The replies to requests that ask for no arrays. With `everyone`, no site may be absent."""
        replies, absent = self._receive(requests, lambda _: {})
        self.excuse(absent, step, tolerated=not everyone)
        return replies

    def _receive(
        self, requests: Mapping[str, Message], layout_at: Callable[[str], Layout]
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
                elif fault := malformed(request, reply, layout_at(site)) or not_finite(reply):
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
        needed = max(1, math.ceil(self._faults.quorum * len(self.roll) - 1e-9))
        if self.secure or not tolerated or len(left) < needed:
            held = " No sum can be unmasked without every centre." if self.secure else ""
            raise Absent(f"{account}{held} The run is saved, and the same command resumes it.", absent)
        self.progress(Event(text=f"{account} Going on without."))
        self._mark(absent, step)

    def _mark(self, absent: Iterable[str], step: str) -> None:
        for site in absent:
            if step not in (missed := self.record.absent.setdefault(site, [])):
                missed.append(step)

    def _exchange(self, requests: Mapping[str, Message]) -> dict[str, Message]:
        """A site that is still computing features has not failed, and is asked until it has them."""
        replies: dict[str, Message] = {}
        while True:
            replies |= self._exchange_once(requests)
            busy = [site for site in requests if isinstance(r := replies.get(site), Failure) and r.unfinished]
            if not busy:
                return replies
            self.progress(Event(text=f"Features are still being computed at {listed(busy)}."))
            self._was_busy, requests = True, {site: requests[site] for site in busy}
            replies = {site: reply for site, reply in replies.items() if site not in busy}

    def _exchange_once(self, requests: Mapping[str, Message]) -> dict[str, Message]:
        replies = self.transport.exchange(requests)
        self._cost.exchanges += 1
        self._cost.bytes_to_sites += sum(request.size() for request in requests.values())
        self._cost.bytes_from_sites += sum(reply.size() for reply in replies.values())
        return replies
