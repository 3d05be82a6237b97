"""A reader for data in none of feal's layouts: here, an SQLite export of a laboratory system.

Copy it beside the export, change the query, and set `data = "reader.py:read"` in node.toml. It returns what
a CSV file would hold: one row per sample, with a label column and either features or a column of paths.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd

EXPORT = Path(__file__).with_name("laboratory.sqlite")
SPECIMENS = "SELECT specimen AS id, diagnosis AS label FROM specimens ORDER BY specimen"
RESULTS = "SELECT specimen AS id, assay, result FROM results"


def read() -> pd.DataFrame:
    with closing(sqlite3.connect(f"{EXPORT.absolute().as_uri()}?mode=ro", uri=True)) as database:
        specimens, results = pd.read_sql(SPECIMENS, database), pd.read_sql(RESULTS, database)
    return specimens.join(results.pivot(index="id", columns="assay", values="result"), on="id")
