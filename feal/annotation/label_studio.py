"""Label Studio's files: tasks and a labelling configuration go out, and its JSON exports come back."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from feal.annotation import drawings
from feal.annotation.statement import Statement
from feal.data import files
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Schema
from feal.schema.coding import NONE

CONTROL = "label"


def medium(path: str | None) -> str:
    """The tag that shows a sample. One that Label Studio cannot open is shown by its id."""
    if path and files.has_suffix(path, files.IMAGES):
        return "Image"
    return "Audio" if path and files.has_suffix(path, files.AUDIO) else "Text"


def task(
    sample: str, ticket: str, path: str | None, uncertainty: float | None, clip: Path | None = None
) -> dict[str, Any]:
    """The flat exports mix these keys with Label Studio's own, so none is called `id` or `label`.

    `clip` holds the sample's own span of a recording.
    """
    data = {"ticket": ticket, "sample": sample, "path": path or "", "uncertainty": uncertainty}
    if path and (tag := medium(path)) != "Text":
        file = (clip or Path(path)).absolute()
        data[tag.lower()] = "/data/local-files/?d=" + quote(file.relative_to(file.anchor).as_posix())
    return {"data": data}


def configuration(schema: Schema, tag: str, skip: str) -> str:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, tag, name="shown", value="$sample" if tag == "Text" else f"${tag.lower()}")
    if schema.task == "classification":
        # The Skip button leaves no trace in some exports, so skipping is a choice too.
        control, option, names = "Choices", "Choice", [*schema.classes, skip]
    elif schema.task == "multilabel":
        # A sample with no choice at all would leave no trace either.
        control, option, names = "Choices", "Choice", [*schema.classes, NONE, skip]
    elif tag == "Image":
        control, option, names = "BrushLabels", "Label", schema.classes[1:]
    else:
        control, option, names = "Choices", "Choice", [skip]
    options = ElementTree.SubElement(view, control, name=CONTROL, toName="shown")
    if schema.task == "multilabel":
        options.set("choice", "multiple")
    for name in names:
        ElementTree.SubElement(options, option, value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


class _Result(BaseModel):
    from_name: str | None = None
    value: dict[str, Any] = Field(default_factory=dict)
    original_width: int | None = None
    original_height: int | None = None


class _Annotation(BaseModel):
    result: list[_Result] = Field(default_factory=list)
    was_cancelled: bool = False
    completed_by: Any = None

    def values(self) -> list[Any]:
        """As the flat export has them. A project of the user's own making may call its control otherwise."""
        ours = [result for result in self.result if result.from_name == CONTROL] or self.result
        return [own.value | own.model_dump(include={"original_width", "original_height"}) for own in ours]


class _Task(BaseModel):
    """As the JSON export has it, with `data` and `annotations`; or flat, as JSON-MIN has."""

    data: dict[str, Any] = Field(default_factory=dict)
    annotations: list[_Annotation] = Field(default_factory=list)
    ticket: str | None = None
    label: Any = None
    annotator: Any = None

    def readings(self, skip: str) -> list[tuple[Any, Any]]:
        """Who said what. A skip gives way to a colleague's label."""
        if not self.annotations:
            return [] if self.label is None else [(self.annotator, self.label)]
        kept = [(own.completed_by, own.values()) for own in self.annotations if not own.was_cancelled]
        return [*kept] if kept else [(None, skip)]


def answers(path: Path, skip: str, schema: Schema) -> Iterator[Statement]:
    try:
        content = json.loads(path.read_bytes())
        tasks = TypeAdapter(list[_Task]).validate_python(content if isinstance(content, list) else [content])
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise InputError(
            f"{path} is not a whole JSON export of Label Studio. "
            "Export it again, or move it out of the folder."
        ) from None
    for number, item in enumerate(tasks, 1):
        where, ticket = f"{path}, task {number}", item.ticket or str(item.data.get("ticket") or "")
        for who, value in item.readings(skip):
            reader = who.get("email") or who.get("id") if isinstance(who, dict) else who
            said = Statement(path.name, where, ticket, reader="" if reader is None else str(reader))
            if schema.task == "segmentation" and isinstance(value, list) and all(map(_is_drawing, value)):
                yield said._replace(drawing=partial(_mask, value, schema))
            elif schema.task == "multilabel":
                yield from (
                    said._replace(text=text) for text in filter(None, ["|".join(_choices(value, path))])
                )
            else:
                yield from (said._replace(text=text) for text in _choices(value, path))


def in_cell(text: str, path: Path) -> str:
    """Its CSV export writes several choices as JSON."""
    with suppress(ValueError):
        if text.startswith('{"choices"'):
            return "|".join(_choices(json.loads(text), path))
    return text


def _is_drawing(value: Any) -> bool:
    return isinstance(value, dict) and "choices" not in value


def _mask(values: list[Any], schema: Schema) -> Array:
    try:
        return drawings.merged([drawings.Region.model_validate(value) for value in values], schema)
    except ValidationError:
        raise InputError("a drawing is not as Label Studio exports it.") from None


def _choices(value: Any, path: Path) -> list[str]:
    if _is_drawing(value):
        raise InputError(
            f"{path} holds drawings or free text, where this study asks for a choice. Move it out of the "
            "folder."
        )
    if isinstance(value, dict):
        return _choices(value["choices"], path)
    if isinstance(value, list):
        return [text for part in value for text in _choices(part, path)]
    return [] if value is None or value == "" else [str(value)]
