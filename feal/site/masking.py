"""A centre's side of secure aggregation: pairwise masks (Bonawitz et al., 2017), without recovery.

Of each pair of centres, one adds a stream of random words to its reply and the other subtracts it. The
stream depends on the study, the agreed schema, all centres' nonces and the whole request. So only the sum of
all centres' replies to one and the same request means anything, and no stream is used twice.
"""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from pydantic import BaseModel

from feal.annotation.labels import SiteLabels
from feal.config import Experiment, privacy
from feal.config.policy import Policy
from feal.errors import FealError
from feal.federation import census, keys, messages, sealing
from feal.federation.fixed_point import WORD
from feal.federation.messages import Failure, Message, Sealed, Share, Stale
from feal.federation.replies import not_finite
from feal.federation.statistic import Statistic, departure, zeros
from feal.maths.arrays import prefixed
from feal.schema import Schema, scaling
from feal.storage import records, store


class Centre(Protocol):
    """What masking needs of a site."""

    @property
    def policy(self) -> Policy: ...

    @property
    def schema(self) -> Schema: ...

    def labels(self, cycle: int) -> SiteLabels: ...

    def answer(self, request: Message) -> Message:
        """Do what is asked, and make the plain reply."""

    def statistic(self, request: Message) -> Statistic[Any] | None:
        """The statistic that a request asks for, if the experiment has it."""


class Nonce(BaseModel):
    """A centre's nonce, and the last request that it has answered under it."""

    value: str
    serial: int = 0
    digest: str = ""


class Masker:
    """It stands between a centre and the server, and lets out only shares of sums and a few plain fields.

    `study` is a text that all centres share, and `experiment` is as the server has it. A real centre holds
    its nonce in memory, so that no backup can bring it back. A simulated site, which any process may serve
    next, holds it in `file`.
    """

    def __init__(self, held: keys.Keys, study: str, experiment: Experiment, file: Path | None = None) -> None:
        self._keys, self._study, self._experiment, self._file = held, study, experiment, file
        self._nonce: Nonce | None = None
        self._last: tuple[str, Share] | None = None

    def answer(self, site: Centre, request: Message) -> Message:
        if refusal := self._refusal(site.policy):
            return _refused(refusal)
        if not privacy.is_masked(self._experiment, real=True):
            return site.answer(request)
        match request:
            case messages.Greet():
                return self._greeted(site.policy)
            case Sealed():
                return self._share(site, request)
            case messages.Conclude():
                self._keep(None)
        return _plain_part(site.answer(request), site.policy, is_rehearsal=bool(self._file))

    def _refusal(self, policy: Policy) -> str | None:
        if (count := len(self._keys.roster)) < policy.min_centres:
            remedy = "Use more sites" if self._file else "Add centres, or lower that in its node.toml"
            return (
                f"A sum over {count} {'centre' if count == 1 else 'centres'} hides too little, and this one "
                f"asks for min_centres = {policy.min_centres}. {remedy}."
            )
        if conflict := privacy.conflict(self._experiment):
            return conflict
        if (reasons := privacy.reasons_for_plain(self._experiment)) and not policy.plain:
            return (
                f"This centre sends only masked sums, but {', and '.join(reasons)}. Change that, or have "
                "every centre set plain = true in its node.toml."
            )
        is_alone = self._experiment.train.sharing == "local"
        if not policy.site_scores and (is_alone or self._experiment.data.holds_out(self._keys.name)):
            setting = 'train.sharing = "local"' if is_alone else "data.hold_out"
            return f"{setting} reports this centre's own scores. It agrees by setting site_scores = true."
        return None

    def _greeted(self, policy: Policy) -> Message:
        self._keep(nonce := Nonce(value=secrets.token_hex(32)))
        return messages.Greeted(
            nonce=nonce.value,
            cohort=sorted(self._keys.roster),
            roster=keys.roster_fingerprint(self._keys.roster),
            min_centres=policy.min_centres,
            site_scores=policy.site_scores,
        )

    def _share(self, site: Centre, sealed: Sealed) -> Message:
        """Compute a request once. A repeat gets the same bytes, and an older request needs new nonces."""
        nonce, digest = self._recalled(), sealing.digest(sealed).hex()
        if sealed.nonces.keys() != self._keys.roster.keys():
            return _refused(f"It adds to sums over {', '.join(sorted(self._keys.roster))}, and to no others.")
        if not nonce or sealed.nonces[self._keys.name] != nonce.value:
            return Stale()
        if sealed.serial <= nonce.serial:
            return self._last[1] if self._last and self._last[0] == digest == nonce.digest else Stale()
        if isinstance(share := self._computed(site, sealed, digest), Share):
            self._keep(Nonce(value=nonce.value, serial=sealed.serial, digest=digest))
            self._last = digest, share
        return share

    def _computed(self, site: Centre, sealed: Sealed, digest: str) -> Message:
        try:
            request = sealing.unseal(sealed, self._keys.name)
        except ValueError as error:
            return _refused(f"It refuses the request, since {error}.")
        if not (statistic := site.statistic(request)) or (statistic in census.OF_THE_OPENING) == bool(
            request.cycle
        ):
            return _refused(f"{sealed.kind} is no sum of the experiment that this site agreed to.")
        if statistic.needs_company and not self._has_company(site, sealed):
            return _refused("It cannot be sure that the sum would hold another centre's labels too.")
        if isinstance(reply := site.answer(request), Failure):
            return reply
        layout = statistic.layout(request)
        arrays = reply.arrays or zeros(layout)
        if fault := departure(arrays, layout):
            raise FealError(f"it kept its reply back, since {fault}")
        coding = sealing.coding(statistic, layout, len(self._keys.roster))
        # Once masked, such a value could not be told from any other. The words name only its array.
        if fault := not_finite(reply) or coding.overflow(arrays):
            return Failure(reason=fault)
        # A server could otherwise scale the other centres' inputs to nothing. The opening comes before that.
        agreed = site.schema.model_dump_json() if request.cycle else None
        row, occasion = coding.encode(arrays), keys.digest(self._study, agreed, digest)
        for other in self._keys.roster.keys() - {self._keys.name}:
            mask = np.frombuffer(self._keys.stream(other, occasion, row.nbytes), WORD)
            coding.add(row, mask, subtract=other < self._keys.name)
        shown = sealed.own and site.policy.site_scores
        own = {name: array for name, array in arrays.items() if shown and statistic.is_own(name)}
        return Share(of=sealed.kind, arrays={sealing.MASKED: row} | prefixed(sealing.OWN, own))

    def _has_company(self, site: Centre, sealed: Sealed) -> bool:
        learning, has_labels = (
            set(sealed.learning) & self._keys.roster.keys(),
            site.labels(sealed.cycle).training,
        )
        is_true = (self._keys.name in learning) == bool(len(has_labels))
        return is_true and len(learning) >= min(2, site.policy.min_centres)

    def _recalled(self) -> Nonce | None:
        if not self._file:
            return self._nonce
        with suppress(FileNotFoundError, store.DamagedFile):
            return records.read(Nonce, self._file)
        return None

    def _keep(self, nonce: Nonce | None) -> None:
        self._nonce, self._last = nonce, None
        if self._file and nonce:
            records.write(self._file, nonce)
        elif self._file:
            self._file.unlink(missing_ok=True)


def _plain_part(reply: Message, policy: Policy, is_rehearsal: bool) -> Message:
    """What may leave unmasked. Each field is named, so that one which is added to a reply stays behind."""
    match reply:
        case messages.Description():
            return messages.Description(
                summary=scaling.withheld(reply.summary),
                # A simulation has the data at hand, and a benchmark knows by this that it is the same.
                fingerprint=reply.fingerprint if is_rehearsal else "",
                pool=reply.pool,
                test=reply.test if policy.site_scores else None,
                drawn=reply.drawn,
            )
        case messages.Acquired():
            sizes = {"labels", "training", "remaining", "audit", "disputed", "asked", "unknown", "held_back"}
            return messages.Acquired(
                **reply.model_dump(include=sizes), training_counts=[], validation_counts=[]
            )
        case messages.Surveyed():
            return messages.Surveyed(counts=reply.counts)
        case messages.Waiting():
            return messages.Waiting(unanswered=reply.unanswered, refused=reply.refused)
        case messages.Rechecked():
            return messages.Rechecked(changed=reply.changed, refused=reply.refused)
        case messages.Computed() if not reply.arrays:
            return messages.Computed()
        case Failure():
            return reply
    return _refused("It sends that only as its share of a masked sum.")


def _refused(reason: str) -> Failure:
    """A refusal holds nothing of the data. It is returned, since a centre keeps what is raised to itself."""
    return Failure(reason=reason, bad_input=True)
