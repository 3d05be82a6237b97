"""Label Studio's files: tasks and a labelling configuration go out, and its JSON exports come back."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from pydantic import BaseModel, Field, TypeAdapter

from feal.data import files
from feal.errors import InputError
from feal.schema import Schema

CONTROL = "label"


def medium(path: str | None) -> str:
    """The tag that shows a sample. One that Label Studio cannot open is shown by its id."""
    if path and files.has_suffix(path, files.IMAGES):
        return "Image"
    return "Audio" if path and files.has_suffix(path, files.AUDIO) else "Text"


def task(sample: str, ticket: str, path: str | None, uncertainty: float | None) -> dict[str, Any]:
    """The flat exports mix these keys with Label Studio's own, so none is called `id` or `label`."""
    data = {"ticket": ticket, "sample": sample, "path": path or "", "uncertainty": uncertainty}
    if path and (tag := medium(path)) != "Text":
        file = Path(path)
        data[tag.lower()] = "/data/local-files/?d=" + quote(file.relative_to(file.anchor).as_posix())
    return {"data": data}


def configuration(schema: Schema, tag: str, skip: str) -> str:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, tag, name="shown", value="$sample" if tag == "Text" else f"${tag.lower()}")
    if schema.task == "classification":
        # The Skip button leaves no trace in some exports, so skipping is a choice too.
        control, option, names = "Choices", "Choice", [*schema.classes, skip]
    elif tag == "Image":
        control, option, names = "BrushLabels", "Label", schema.classes[1:]
    else:
        control, option, names = "Choices", "Choice", [skip]
    options = ElementTree.SubElement(view, control, name=CONTROL, toName="shown")
    for name in names:
        ElementTree.SubElement(options, option, value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


class _Result(BaseModel):
    from_name: str | None = None
    value: dict[str, Any] = Field(default_factory=dict)


class _Annotation(BaseModel):
    result: list[_Result] = Field(default_factory=list)
    was_cancelled: bool = False


class _Task(BaseModel):
    """As the JSON export has it, with `data` and `annotations`; or flat, as JSON-MIN has."""

    data: dict[str, Any] = Field(default_factory=dict)
    annotations: list[_Annotation] = Field(default_factory=list)
    ticket: str | None = None
    label: Any = None

    def values(self, skip: str) -> list[Any]:
        """One for each annotator. A skip gives way to a colleague's label."""
        if not self.annotations:
            return [self.label]
        kept = [annotation for annotation in self.annotations if not annotation.was_cancelled]
        results = [result for annotation in kept for result in annotation.result]
        # A project of the user's own making may call its one control something else.
        ours = [result for result in results if result.from_name == CONTROL] or results
        return [result.value for result in ours] if kept else [skip]


def answers(path: Path, skip: str) -> Iterator[tuple[str, str, str]]:
    """Each answer's place, ticket and text."""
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
        for value in item.values(skip):
            for text in _choices(value, path):
                yield f"{path}, task {number}", item.ticket or str(item.data.get("ticket") or ""), text


def _choices(value: Any, path: Path) -> list[str]:
    if isinstance(value, dict) and "choices" not in value:
        raise InputError(
            f"{path} holds drawings or free text, and only choices are read from an export. "
            "Hand in masks as image files, and move this file out of the folder."
        )
    if isinstance(value, dict):
        return _choices(value["choices"], path)
    if isinstance(value, list):
        return [text for part in value for text in _choices(part, path)]
    return [] if value is None or value == "" else [str(value)]
