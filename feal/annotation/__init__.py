"""An oracle labels the samples that a site asks for, and the site's ledger records each question and answer.

`oracle` simulates the annotator. With people, an answer goes this way:

1. `human` has `queue` write the questions to files, and `previews` render the samples for the page.
2. `labelling` takes an answer from the page. `intake` takes those that `spreadsheet` and `label_studio` read,
   once `matching` has found their samples and `masks` has copied their masks.
3. `answer_store` keeps it, and settles the sample's label by the rules in `answers`.
4. When a cycle begins, `human` records the settled labels in the `ledger`. `labels` gives them to training.
"""

from pathlib import Path

from feal.annotation.human import HumanOracle
from feal.annotation.ledger import Ledger
from feal.annotation.oracle import NoisyOracle, Oracle
from feal.config import QueryConfig
from feal.data import SiteData
from feal.schema import Schema
from feal.storage.folders import SiteFolder


def oracle_for(
    config: QueryConfig, seed: int, data: SiteData, schema: Schema, ledger: Ledger, folder: Path
) -> Oracle:
    # SQLite takes an empty file for a new database, and the site would ask for its labels all over again.
    if SiteFolder(folder).labels.exists() and not ledger.drawn():
        raise ledger.lost("it is missing or empty")
    if config.oracle == "human":
        return HumanOracle(data, schema, ledger, SiteFolder(folder), config.suggest)
    if config.noise:
        return NoisyOracle(data, schema, ledger, config.noise, seed)
    return Oracle(data, schema, ledger)
