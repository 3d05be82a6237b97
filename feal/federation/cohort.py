"""The centres of a masked run, as the server knows them since it last greeted them."""

from collections.abc import Mapping

from feal.errors import InputError
from feal.federation import sealing
from feal.federation.messages import Greeted, Request, Sealed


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
