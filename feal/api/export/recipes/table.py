"""A DataFrame with the model's columns, as a batch of its rows."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd


def from_table(about: dict[str, Any], table: pd.DataFrame) -> Any:
    missing, columns = set(map(plain, about["missing"])), []
    for column in about["columns"]:
        cells = table[column["name"]].mask(lambda cells: cells.map(plain).isin(missing))
        if column["categories"] is not None:
            cells = cells.map(plain).map({word: place for place, word in enumerate(column["categories"])})
        columns.append(pd.to_numeric(cells, errors="coerce").astype(np.float32))
    return np.stack(columns, axis=1)


def plain(cell: object) -> str:
    """Letter case, spacing and a whole number's zeros do not tell categories apart."""
    text = " ".join(unicodedata.normalize("NFKC", str(cell)).casefold().split())
    return str(int(float(text))) if re.fullmatch(r"[+-]?\d+(\.0*)?", text) else text
