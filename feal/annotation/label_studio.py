"""Label Studio is given tasks and a labelling configuration, and its exports are read as answers."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter, ValidationError

from feal.annotation.answers import Submission
from feal.config.data import UNKNOWN
from feal.data import files
from feal.data.limits import MAX_PIXELS
from feal.errors import InputError, did_you_mean
from feal.maths.arrays import Array
from feal.schema import Schema
from feal.targets import target_for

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


def configuration(schema: Schema, tag: str, skip: str, open_set: bool = False) -> str:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, tag, name="shown", value="$sample" if tag == "Text" else f"${tag.lower()}")
    target = target_for(schema)
    if target.control != "brush":
        # The Skip button leaves no trace in some exports, so skipping is a choice too.
        control, option, names = "Choices", "Choice", [*target.options, *[UNKNOWN] * open_set, skip]
    elif tag == "Image":
        control, option, names = "BrushLabels", "Label", target.options
    else:
        control, option, names = "Choices", "Choice", [skip]
    options = ElementTree.SubElement(view, control, name=CONTROL, toName="shown")
    if target.control == "choices":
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
        """Return the values as the flat export has them. A user's project may call its control otherwise."""
        ours = [result for result in self.result if result.from_name == CONTROL] or self.result
        return [part.value | part.model_dump(include={"original_width", "original_height"}) for part in ours]


class _Task(BaseModel):
    """A task has `data` and `annotations` in the JSON export, and is flat in JSON-MIN."""

    data: dict[str, Any] = Field(default_factory=dict)
    annotations: list[_Annotation] = Field(default_factory=list)
    ticket: str | None = None
    label: Any = None
    annotator: Any = None

    def readings(self, skip: str) -> list[tuple[Any, Any]]:
        """Who said what. A skip gives way to a colleague's label."""
        if not self.annotations:
            return [] if self.label is None else [(self.annotator, self.label)]
        kept = [(one.completed_by, one.values()) for one in self.annotations if not one.was_cancelled]
        return [*kept] if kept else [(None, skip)]


def submissions(path: Path, skip: str, schema: Schema) -> Iterator[Submission]:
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
    control = target_for(schema).control
    for number, item in enumerate(tasks, 1):
        where, ticket = f"{path}, task {number}", item.ticket or str(item.data.get("ticket") or "")
        for who, value in item.readings(skip):
            reader = who.get("email") or who.get("id") if isinstance(who, dict) else who
            said = Submission(path.name, where, ticket, reader="" if reader is None else str(reader))
            if control == "brush" and isinstance(value, list) and all(map(_is_drawing, value)):
                yield said._replace(drawing=partial(_mask, value, schema))
            elif control == "choices":
                yield from (
                    said._replace(text=text) for text in filter(None, ["|".join(_choices(value, path))])
                )
            else:
                yield from (said._replace(text=text) for text in _choices(value, path))


def in_cell(text: str, path: Path) -> str:
    """Label Studio's CSV export writes several choices as JSON."""
    with suppress(ValueError):
        if text.startswith('{"choices"'):
            return "|".join(_choices(json.loads(text), path))
    return text


def _is_drawing(value: Any) -> bool:
    return isinstance(value, dict) and "choices" not in value


def _mask(values: list[Any], schema: Schema) -> Array:
    try:
        return _merged([_Drawing.model_validate(value) for value in values], schema)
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


class _Drawing(BaseModel):
    """A brush stroke or a polygon, with the size of the image that it was drawn on."""

    original_width: Annotated[int, Field(ge=1)]
    original_height: Annotated[int, Field(ge=1)]
    rle: list[Annotated[int, Field(ge=0, le=255)]] = Field(default_factory=list)
    brushlabels: list[str] = Field(default_factory=list)
    points: list[tuple[FiniteFloat, FiniteFloat]] = Field(default_factory=list)
    """In percent of the width and the height."""
    polygonlabels: list[str] = Field(default_factory=list)

    def pixels(self) -> Array:
        width, height = self.original_width, self.original_height
        if self.rle:
            return _runs(bytes(self.rle), 4 * width * height).reshape(height, width, 4)[..., 3] > 127
        picture = Image.new("1", (width, height))
        corners = [(x * width / 100 - 0.5, y * height / 100 - 0.5) for x, y in self.points]
        ImageDraw.Draw(picture).polygon(corners, fill=1)
        return np.asarray(picture)


def _merged(regions: list[_Drawing], schema: Schema) -> Array:
    """Where regions overlap the later class wins, as a cup lies on its rim. With none, all is background."""
    sizes: set[tuple[int, ...]] = {(region.original_height, region.original_width) for region in regions} or {
        schema.shape[1:]
    }
    if len(sizes) > 1 or np.prod(size := sizes.pop(), dtype=float) > MAX_PIXELS:
        raise InputError("its regions were drawn on images of different sizes, or on one that is too large.")
    mask = np.zeros(size, np.uint8)
    for region in regions:
        if not (names := region.brushlabels or region.polygonlabels) or not (
            region.rle or len(region.points) > 2
        ):
            raise InputError("it holds a drawing that is neither a labelled brush stroke nor a polygon.")
        if (index := schema.index_of(names[0])) is None:
            raise InputError(f"'{names[0]}' is not a class. {did_you_mean(names[0], schema.classes)}")
        mask = np.maximum(mask, region.pixels() * np.uint8(index))
    return mask


def _runs(packed: bytes, length: int) -> Array:
    """Decode Label Studio's run lengths.

    The bits, from the highest, hold the length (32), a value's width less one (5), and four widths of a count
    less one (4 each). Each run then holds whether one value repeats (1), which width (2), the count less one,
    and the values.
    """
    bits, at = "".join(f"{byte:08b}" for byte in packed), 0

    def take(count: int) -> int:
        nonlocal at
        if (at := at + count) > len(bits):
            raise InputError("a brush stroke is cut short.")
        return int(bits[at - count : at], 2)

    if take(32) != length or take(5) != 7:
        raise InputError("a brush stroke does not fit its image.")
    widths, values = [take(4) + 1 for _ in range(4)], bytearray()
    while len(values) < length:
        repeats, count = take(1), take(widths[take(2)]) + 1
        values += bytes([take(8)]) * count if repeats else bytes(take(8) for _ in range(count))
    return np.frombuffer(values, np.uint8, length)
