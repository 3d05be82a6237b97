"""What the server and a resident centre tell each other, around the messages of a run."""

import json
from importlib import metadata
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from feal.config import Experiment, parsing

VERSION = metadata.version("feal")
Roster = dict[str, Annotated[str, Field(pattern="^[0-9a-f]{64}$")]]
"""Each centre's public key for masking, in hexadecimal, by its name."""
_OPERATIONAL = (
    "engine",
    "device",
    "data.source",
    "faults.retries",
    "faults.timeout",
    "faults.checkpoint_seconds",
)


class Proposal(BaseModel):
    """One run of one experiment by one cohort. This is what a centre approves."""

    name: str
    run: str
    """A random text, which tells this run from an earlier one of the same name."""
    experiment: str
    """As JSON."""
    cohort: Roster

    def as_sent(self) -> Experiment:
        return Experiment.model_validate_json(self.experiment)

    def settings(self) -> dict[str, Any]:
        """The settings that bear on what a centre does or sends."""
        settings = parsing.flatten(json.loads(self.experiment))
        return {key: value for key, value in settings if key not in _OPERATIONAL}


def for_centres(experiment: Experiment) -> str:
    """The experiment as JSON, without the names of this machine's folders."""
    return json.dumps(parsing.without_folders(experiment.model_dump(mode="json")))


def public_keys(roster: Roster) -> dict[str, bytes]:
    return {name: bytes.fromhex(key) for name, key in roster.items()}


class Offer(BaseModel):
    """In a roll call, the server tells a centre who is registered, and which studies it is asked to join."""

    roster: Roster = Field(default_factory=dict)
    studies: list[Proposal] = Field(default_factory=list)


class Hindrance(BaseModel):
    """Why a centre cannot go on with a study."""

    kind: Literal["away", "approval", "labels", "refusal"]
    why: str


class Readiness(BaseModel):
    """A centre's answer to a roll call. It names the studies that something keeps it from."""

    hindrances: dict[str, Hindrance] = Field(default_factory=dict)


class Errand(BaseModel):
    """This goes with each request of a run, so that a centre may restart at will."""

    study: Proposal
    opening: str
    """This changes whenever the server opens the run again. The centre then reads its data anew."""


def other_version(server: str, centre: str) -> str:
    return (
        f"the server runs feal {server} and the centre runs feal {centre}; install the same version on both"
    )


def printable(text: str) -> str:
    """Make the other side's text fit for a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
