"""An oracle labels the samples that a site asks for, and the site's ledger records each question and answer.

`oracle` simulates the annotator. With people, `human.HumanOracle.consult` takes each answer through:

1. `queue` writes the questions to files, and `previews` renders the samples for the page.
2. `spreadsheet`, `label_studio` and `answer_store` (the page's) each read what people gave as `Submission`s.
3. `matching` finds the sample that a submission means, and `masks` keeps a copy of a mask.
4. `answers` decides which answer stands where a sample has several.
5. `ledger` records it. From there `labels` gives it to training, and `status` to the page and the report.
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
