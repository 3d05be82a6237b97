"""Before an administrator approves a study, this finds it and says in plain words what it would mean."""

import json
import tempfile
import textwrap
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any

from feal.config import Experiment, presets
from feal.engines.flower.deployment import protocol
from feal.engines.flower.deployment.approvals import Centre, differences
from feal.engines.flower.deployment.protocol import Proposal
from feal.errors import InputError, did_you_mean, listed
from feal.federation.keys import roster_fingerprint
from feal.storage import store

NO_ROSTER = (
    "The node has not yet heard from the server who the other centres are. Have its key registered, and "
    "start it with `feal centre node`."
)
OTHER_COHORT = (
    "The centres are not those that you approved before. The difference between the sums before and "
    "after this step can show the server the counts and the update of a centre that joins or leaves."
)


def find(centre: Centre, what: str, settings: Mapping[str, Any]) -> Proposal:
    """Find the study that the server has proposed under this name, or that a file or a preset describes."""
    if not (offer := centre.offer()).roster:
        raise InputError(NO_ROSTER)
    proposed = {study.name: study for study in offer.studies}
    if what in proposed and not Path(what).is_file() and not settings:
        return proposed[what]
    if not Path(what).expanduser().is_file() and what not in presets.files():
        hint = did_you_mean(what, [*proposed, *presets.files()])
        raise InputError(protocol.printable(f"'{what}' is no file, preset or proposed study. {hint}"))
    sent = protocol.for_centres(Experiment.load(Path(what).expanduser(), settings))
    agreed = Proposal(name="", run="", experiment=sent, cohort=offer.roster)
    same = [study for study in offer.studies if study.settings() == agreed.settings()]
    if len(unapproved := [study for study in same if centre.hindrance(study)]) > 1:
        names = listed(study.name for study in unapproved)
        raise InputError(protocol.printable(f"Several studies have this experiment. Name one of {names}."))
    return next(iter(unapproved or same), agreed)


def fingerprint(study: Proposal) -> str:
    return roster_fingerprint(protocol.public_keys(study.cohort))


def require_fingerprint(study: Proposal, given: str) -> None:
    def bare(text: str) -> str:
        return "".join(filter(str.isalnum, text)).casefold()

    if bare(given) != bare(fingerprint(study)):
        raise InputError(
            f"The roster that the server sent has the fingerprint {fingerprint(study)}, and not '{given}'. "
            "Nothing is approved. Find out from the other centres why they differ."
        )


def explanation(centre: Centre, study: Proposal, experiment: Experiment) -> str:
    """What a study is, what would leave the centre, and who the other centres are."""
    paragraphs = [_heading(centre, study), _settings(study), *_changes(centre, study)]
    paragraphs += _what_leaves(centre, study, experiment)
    paragraphs += [
        f"The centres are {', '.join(study.cohort)}. The fingerprint of their names and keys is",
        f"    {fingerprint(study)}",
        "Compare it with every other centre's, by telephone or any way that does not pass the server. "
        "A server that swapped keys could unmask your replies, and the fingerprints would then differ.",
    ]
    return "\n".join(map(_wrapped, protocol.printable("\n\n".join(paragraphs)).splitlines()))


def _wrapped(line: str) -> str:
    indent = " " * (len(line) - len(line.lstrip(" -")))
    return textwrap.fill(line, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def _heading(centre: Centre, study: Proposal) -> str:
    if study.name:
        return f"The server asks {centre.config.site} to take part in the study '{study.name}'."
    others = "".join(
        f" The proposed study '{other.name}' is not this one: {listed(differences(study, other))}."
        for other in centre.offer().studies
        if centre.hindrance(other)
    )
    return (
        f"The server has not started this experiment. An approval serves the first study that has it.{others}"
    )


def _settings(study: Proposal) -> str:
    usual = study.model_copy(update={"experiment": protocol.for_centres(Experiment())}).settings()
    shown = (
        f"\n    {key} = {json.dumps(value, ensure_ascii=False)}"
        for key, value in study.settings().items()
        if value != usual.get(key) or key in ("query.cycles", "query.budget")
    )
    return f"Its size, and the settings that differ from the defaults:{''.join(shown)}"


def _changes(centre: Centre, study: Proposal) -> list[str]:
    if not study.name or not (earlier := centre.approvals().latest(study.name)):
        return []
    found = earlier.departures(study, {})
    since = [f"Since your approval of {earlier.given}: {'; '.join(found)}."] * bool(found)
    return since + [OTHER_COHORT] * (earlier.study.cohort.keys() != study.cohort.keys())


def _what_leaves(centre: Centre, study: Proposal, experiment: Experiment) -> list[str]:
    """Read the centre's data as the study would. A new study is read in a scratch folder."""
    from feal.site.disclosure import what_leaves

    centre.state.make_private()
    with chdir(centre.folder), tempfile.TemporaryDirectory(prefix=".", dir=centre.state.path) as scratch:
        has_begun = study.name and centre.config.run_folder(study.name).exists()
        folder = centre.config.run_folder(study.name) if has_begun else Path(scratch)
        with store.exclusive(folder, wait=-1):
            return what_leaves(centre.config.open_in(folder, experiment))
