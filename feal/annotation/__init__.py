"""Who gives labels, and where they are kept."""

from pathlib import Path

from feal.annotation.human import HumanOracle
from feal.annotation.ledger import Ledger
from feal.annotation.noise import NoisyOracle
from feal.annotation.oracle import Oracle
from feal.config import QueryConfig
from feal.data import SiteData
from feal.schema import Schema


def oracle_for(
    config: QueryConfig, seed: int, data: SiteData, schema: Schema, ledger: Ledger, folder: Path
) -> Oracle:
    # SQLite takes an empty file for a new database, and the site would ask for its labels all over again.
    if (folder / "labels.csv").exists() and not ledger.drawn():
        raise ledger.lost("it is missing or empty")
    if config.oracle == "human":
        return HumanOracle(data, schema, ledger, folder, config.suggest)
    if config.noise:
        return NoisyOracle(data, schema, ledger, config.noise, seed)
    return Oracle(data, schema, ledger)
