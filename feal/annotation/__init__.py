"""Who gives labels, and where they are kept."""

from pathlib import Path

from feal.annotation.ledger import Ledger
from feal.annotation.oracle import Oracle
from feal.config import QueryConfig
from feal.data import SiteData
from feal.schema import Schema


def oracle_for(config: QueryConfig, data: SiteData, schema: Schema, ledger: Ledger, folder: Path) -> Oracle:
    return Oracle(data, schema, ledger)
