"""What all tables of an experiment file have in common."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Unknown keys and loose types are refused. A field's docstring is its entry in the reference."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )
