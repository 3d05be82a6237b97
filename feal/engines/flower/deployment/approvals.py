"""A centre serves a study only under an approval of its run, its experiment, its cohort and its plug-ins."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from pydantic import BaseModel, Field

from feal.config import Experiment, parsing
from feal.config.changes import plugin_digests
from feal.config.privacy import reasons_for_plain
from feal.engines.flower.deployment import keys
from feal.engines.flower.deployment.protocol import Hindrance, Offer, Proposal
from feal.engines.flower.node import NodeConfig
from feal.errors import InputError, did_you_mean, listed
from feal.storage import records, store
from feal.storage.folders import CentreFolder


class Approval(BaseModel):
    """A consent. One that was given before its study was started has no name yet, and serves the first."""

    study: Proposal
    plugins: dict[str, str]
    """Digests of the centre's copies."""
    given: date = Field(default_factory=date.today)
    withdrawn: bool = False

    def departures(self, study: Proposal, plugins: dict[str, str]) -> list[str]:
        """How a study differs from what was approved."""
        found = differences(self.study, study)
        if self.study.name and study.run != self.study.run:
            found.append("it is another run of that name")
        edited = [key for key, digest in plugins.items() if self.plugins.get(key, digest) != digest]
        return found + [f"the centre's file behind {key} has been edited" for key in edited]


def differences(old: Proposal, new: Proposal) -> list[str]:
    before, after = old.settings(), new.settings()
    found = [
        f"{key} was {parsing.shown(before.get(key))} and is now {parsing.shown(after.get(key))}"
        for key in sorted(before | after)
        if before.get(key) != after.get(key)
    ]
    for site in sorted(old.cohort | new.cohort):
        if site not in new.cohort or site not in old.cohort:
            found.append(f"{site} {'joins' if site in new.cohort else 'leaves'}")
        elif old.cohort[site] != new.cohort[site]:
            found.append(f"{site} has another key")
    return found


class Approvals(BaseModel):
    """`approvals.json`, oldest first. A study's last entry is the one that counts."""

    approvals: list[Approval] = Field(default_factory=list)

    def latest(self, name: str) -> Approval | None:
        return next((found for found in reversed(self.approvals) if found.study.name == name), None)


class Centre:
    """A centre's folder as it is now: its configuration, its key and its approvals."""

    def __init__(self, folder: Path) -> None:
        keys.require(folder, "node.toml", "node.key", "ca.crt")
        self.folder, self.config, self.key = folder, NodeConfig.load(folder), keys.NodeKey(folder)
        self.state = CentreFolder(self.config.folder)

    def offer(self) -> Offer:
        """What the server last told the node."""
        return records.read(Offer, self.state.offer) if self.state.offer.exists() else Offer()

    def approvals(self) -> Approvals:
        return records.read(Approvals, self.state.approvals) if self.state.approvals.exists() else Approvals()

    def admit(self, study: Proposal) -> Experiment:
        """Return the experiment as this centre would run it, or refuse what no approval could allow."""
        config, cohort = self.config, study.cohort
        if cohort.get(config.site) != self.key.public.masking:
            names = [name for name, key in cohort.items() if key == self.key.public.masking]
            how = f"has its key under the name '{names[0]}'" if names else "lacks its key"
            raise InputError(f"The centre's node.toml names it '{config.site}', but the roster {how}.")
        if len({*cohort.values()}) < len(cohort):
            raise InputError("Two centres of the roster have the same key.")
        experiment = config.admit(study.experiment)
        reasons = reasons_for_plain(study.as_sent())
        if reasons and not config.plain:
            raise InputError(
                f"The experiment needs unmasked replies, since {', and '.join(reasons)}. "
                "A centre agrees by setting plain = true in its node.toml."
            )
        if len(cohort) < config.min_centres:
            raise InputError(
                f"The study has {len(cohort)} of the {config.min_centres} centres that min_centres asks for "
                "in the centre's node.toml."
            )
        return experiment

    def hindrance(self, study: Proposal) -> Hindrance | None:
        """Why the centre does not serve this study. The words go to the server."""
        if not study.name:  # It would pass for an approval that was given in advance.
            return Hindrance(kind="refusal", why="the study has no name")
        try:
            plugins = plugin_digests(self.admit(study))
        except InputError as error:
            return Hindrance(kind="refusal", why=str(error))
        approval = self.approvals().latest(study.name)
        departures = approval.departures(study, plugins) if approval else []
        if approval and approval.withdrawn:
            return Hindrance(kind="approval", why="it has withdrawn its approval")
        if (approval and not departures) or self._claim(study, plugins, approval):
            return None
        why = (
            f"it must approve anew, since {listed(departures)}"
            if approval
            else "it has not approved the study"
        )
        return Hindrance(kind="approval", why=why)

    def approve(self, study: Proposal, plugins: dict[str, str]) -> None:
        with self._changing() as approvals:
            given = Approval(study=study, plugins=plugins)
            # Approving twice in advance must not let two runs in.
            approvals[:] = [a for a in approvals if a.study != study or a.withdrawn] + [given]

    def withdraw(self, name: str | None) -> list[str]:
        """Withdraw from one study, or from all. Return the names of those that were approved."""
        with self._changing() as approvals:
            names = sorted({approval.study.name for approval in approvals} - {""})
            if name is not None and name not in names:
                hint = did_you_mean(name, names) if names else "Give no name, to withdraw every approval."
                raise InputError(f"This centre has approved no study '{name}'. {hint}")
            # An approval that was given in advance must not let the study back in under another name.
            ended = [a for a in approvals if not a.withdrawn and (name is None or a.study.name in (name, ""))]
            for approval in ended:
                approval.withdrawn = True
        return sorted({approval.study.name for approval in ended})

    def _claim(self, study: Proposal, plugins: dict[str, str], earlier: Approval | None) -> bool:
        """Spend an approval that was given in advance, on a new study or on new settings for a known one.

        It cannot change a study's centres, since the administrator was not told what that reveals.
        """

        def fitting(approvals: list[Approval]) -> list[Approval]:
            unspent = (found for found in approvals if not found.study.name and not found.withdrawn)
            return [found for found in unspent if not found.departures(study, plugins)]

        if earlier:
            may = (earlier.study.run, earlier.study.cohort) == (study.run, study.cohort)
        else:
            may = not self.config.run_folder(study.name).exists()
        if not may or not fitting(self.approvals().approvals):
            return False
        with self._changing() as approvals:
            for spent in (found := fitting(approvals)[:1]):
                approvals.remove(spent)
                approvals.append(spent.model_copy(update={"study": study}))
        return bool(found)

    @contextmanager
    def _changing(self) -> Iterator[list[Approval]]:
        self.state.make_private()
        with store.exclusive(self.state.path, wait=-1, name=".approvals.lock"):
            stored = self.approvals()
            yield stored.approvals
            records.write(self.state.approvals, stored)
