"""The tables `[faults]` and `[privacy]` set what the server does when a site fails, and what it may see."""

from typing import Annotated, Literal

from pydantic import Field

from feal.config.fields import Section, Share


class FaultsConfig(Section):
    retries: Annotated[int, Field(ge=0, le=100)] = 2
    """How often a request that failed is sent again."""
    timeout: Annotated[float, Field(gt=0)] = 3600.0
    """Seconds that the Flower engine waits for a reply. A site that is still computing a frozen backbone's
    features is asked again."""
    quorum: Share = 1.0
    """The run goes on while this share of the sites answers, and records who was absent. Below it, the run
    stops and can be resumed."""
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 60.0
    """The time between checkpoints within a cycle."""


class PrivacyConfig(Section):
    secure: bool | Literal["auto"] = "auto"
    """Whether replies are masked, so that the server learns only the federation's sums. `auto` masks them at
    real centres. `true` rehearses that in a simulation, with the results that real centres would get. At real
    centres, `false` needs `plain = true` at every one."""
