"""The server's side of secure aggregation: the centres that it has greeted, and a sum of their shares."""

from collections.abc import Mapping

from feal.errors import FealError, InputError
from feal.federation import sealing
from feal.federation.messages import Greeted, Message, Request, Sealed, Stale
from feal.federation.statistic import Asked, Layout, Statistic
from feal.maths.arrays import Arrays, part


class Cohort:
    """It holds one set of nonces, and numbers the requests that are made under them."""

    def __init__(self, greetings: Mapping[str, Greeted]) -> None:
        (first, greeting), *others = greetings.items()
        for site, other in others:
            if other.roster != greeting.roster:
                raise InputError(
                    f"Centres '{first}' and '{site}' hold different rosters, with the fingerprints "
                    f"{greeting.roster} and {other.roster}. Give all centres the same one."
                )
        self.names = sorted(greeting.cohort)
        """The centres of the roster, whether or not they have answered."""
        self.min_centres = max(greeting.min_centres for greeting in greetings.values())
        self.declining = [site for site, greeting in greetings.items() if not greeting.site_scores]
        """The centres that keep their own scores."""
        self._nonces = {site: greeting.nonce for site, greeting in greetings.items()}
        self._serial = 0

    @property
    def exposed(self) -> str | None:
        """The one centre that keeps its scores, if the others' would give them away by subtraction."""
        return self.declining[0] if len(self.declining) == 1 < len(self.names) else None

    def seal(self, requests: Mapping[str, Request], learning: list[str], own: bool) -> Sealed:
        self._serial += 1
        return sealing.seal(requests, self._nonces, self._serial, learning, own and not self.exposed)


class MaskedSum:
    """One attempt at a statistic's total. With `own`, the centres that agree add their own arrays."""

    def __init__(
        self,
        cohort: Cohort,
        statistic: Statistic[Asked],
        requests: Mapping[str, Asked],
        learning: list[str],
        own: bool,
    ) -> None:
        layout = statistic.layout(next(iter(requests.values())))
        own = own and any(map(statistic.is_own, layout))
        sealed = cohort.seal(requests, learning, own)
        self.requests = dict.fromkeys(cohort.names, sealed)
        self.exposed = cohort.exposed if own else None
        """The centre for whose sake no other's own arrays were asked for, if there is one."""
        self.own: dict[str, Arrays] = {}
        self.stale: list[str] = []
        self._showing = set(cohort.names) - set(cohort.declining) if sealed.own else set()
        self._coding = sealing.coding(statistic, layout, len(cohort.names))
        self._layouts = [sealing.share_layout(statistic, layout, self._coding.size, s) for s in (False, True)]
        self._total = self._coding.zeros()

    def layout_at(self, site: str) -> Layout:
        return self._layouts[site in self._showing]

    def add(self, site: str, reply: Message) -> None:
        if isinstance(reply, Stale):
            self.stale.append(site)
            return
        self._coding.add(self._total, reply.arrays[sealing.MASKED])
        if site in self._showing:
            self.own[site] = part(reply.arrays, sealing.OWN)

    def total(self, step: str) -> Arrays:
        if not self._coding.is_whole(self._total):
            raise FealError(
                f"The masks did not cancel in {step}, so the sum is noise and was not used. Check that all "
                "centres have approved the same experiment. The same command resumes the run."
            )
        return self._coding.decode(self._total)
