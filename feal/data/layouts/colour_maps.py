"""Files that give each class of the masks a name and a colour, such as CVAT's labelmap.txt."""

import re
from dataclasses import replace
from pathlib import Path

from feal.data import files
from feal.data.dataset import ReadRequest
from feal.errors import InputError
from feal.schema import name_key
from feal.text import encoding_of

_COLOUR_MAP = re.compile(r"(?i)(label|class)\w*(map|dict|colou?r)\w*\.(txt|csv)")
_RGB = r"(?P<r>\d{1,3})[,;\s]+(?P<g>\d{1,3})[,;\s]+(?P<b>\d{1,3})"
_NAME_FIRST = re.compile(rf"(?P<name>[^:,;\t]*[^\d\s:,;][^:,;\t]*|\d+(?=:))[:,;\s]+{_RGB}(:.*)?")
_NAME_LAST = re.compile(rf"{_RGB}[,;\s]+(?P<name>.+)")


def applied(root: Path, request: ReadRequest) -> tuple[ReadRequest, list[Path]]:
    """The request with the classes and mask values of the map in `root`, and that file, if there is one."""
    config = request.config
    if not config.infer or config.mask_values:
        return request, []
    for path in (path for path in files.children(root) if _COLOUR_MAP.fullmatch(path.name)):
        if len(colours := _colours(path)) < 2:
            continue
        indices = {name: index for index, name in enumerate(colours)}
        names = sorted(colours, key=lambda name: (name_key(name) != "background", colours[name] != (0, 0, 0)))
        by_key, listed = {name_key(name): name for name in names}, list(map(str, config.classes or names))
        if len(listed) != len(names):
            raise InputError(
                f"{path} has {len(names)} classes, but data.classes has {len(listed)}. Unset it, or give "
                "each class's colour in data.mask_values."
            )
        if set(map(name_key, listed)) == by_key.keys():
            names = [by_key[name_key(name)] for name in listed]
        values: list[list[str | int]] = []
        for name in names:
            # A mask may hold each class's line number instead of its colour.
            is_free = (indices[name],) * 3 not in colours.values()
            values.append(["#{:02x}{:02x}{:02x}".format(*colours[name]), *[indices[name]] * is_free])
        return replace(
            request, config=config.model_copy(update={"classes": listed, "mask_values": values})
        ), [path]
    return request, []


def _colours(path: Path) -> dict[str, tuple[int, ...]]:
    """Empty, unless each line but a header has a name and a colour, in either order."""
    content = path.read_bytes()
    lines = content.decode(encoding_of(content) or "latin-1").lstrip("\ufeff").splitlines()
    lines = [line for line in map(str.strip, lines) if line.strip(",;") and not line.startswith("#")]
    found = [_NAME_FIRST.fullmatch(line) or _NAME_LAST.fullmatch(line) for line in lines]
    if not all(found[1:]):
        return {}
    return {match["name"].strip('" '): tuple(int(match[part]) for part in "rgb") for match in found if match}
