"""The tables of an experiment file share a base class, and these types of value."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator

from feal.config.plugins import is_plugin


class Section(BaseModel):
    """A table refuses unknown keys and loose types. A field's docstring is its entry in the reference."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


def _amount(value: object) -> int | str:
    if isinstance(value, int) and not isinstance(value, bool) and value >= 1:
        return value
    if isinstance(value, str) and re.fullmatch(r"\d*\.?\d+ ?%", value) and 0 < float(value[:-1]) <= 100:
        return value
    raise ValueError('should be a whole number of at least 1, or a share of the pool such as "5%"')


def _three(sides: list[int]) -> list[int]:
    if len(sides) != 3:
        raise ValueError("should give slices, rows and columns")
    return sides


Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Amount = Annotated[int | str, PlainValidator(_amount)]
Grid = Annotated[list[Annotated[int, Field(ge=2, le=1024)]], AfterValidator(_three)]


def name_or_plugin(*names: str) -> AfterValidator:
    def check(value: str) -> str:
        if value in names or is_plugin(value):
            return value
        built_in = f"{', '.join(map(repr, names))} or " if names else ""
        raise ValueError(f"should be {built_in}a plug-in, as file.py:name")

    return AfterValidator(check)
