"""The site's own copies of the masks that annotators hand in."""

import hashlib
from pathlib import Path

import numpy as np

from feal.data import files, read_mask
from feal.data.media import images, volumes
from feal.data.media.cases import same_aspect
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Schema
from feal.storage import store


class MaskShelf:
    """A mask's label is the path of its copy, which holds a digest: a mask drawn anew is a correction."""

    def __init__(self, site: Path, queue: Path, schema: Schema) -> None:
        self._site, self._queue, self._schema = site, queue, schema
        self._decoded: dict[tuple[str, int], Array] = {}

    def accept(self, text: str, sample: str, image: str | None, earlier: str | None) -> str:
        """Check and copy the file that `text` names. `earlier` is what the same source said last."""
        file = Path(files.Finder(self._queue).find(text))
        stem = files.stem(file.name)
        name = store.folder_name(stem) + file.name.removeprefix(stem)
        if not file.is_file() and earlier and earlier.partition("-")[2] == name:
            return earlier  # Tidied away since it was copied.
        try:
            content = file.read_bytes()
        except (OSError, ValueError):
            raise InputError(f"cannot read the mask {file}. Give its path from the queue's folder.") from None
        label = f"masks/{hashlib.sha256(content).hexdigest()[:16]}-{name}"
        if label != earlier:
            read_mask(file, self._schema, _slice(sample))
            if image:
                _require_pair(file, image)
        if not (self._site / label).exists():
            store.write_bytes(self._site / label, content)
        return label

    def read(self, label: str, sample: str) -> Array:
        key = label, _slice(sample)
        if key not in self._decoded:
            self._decoded[key] = read_mask(self._site / label, self._schema, key[1])
        return self._decoded[key]


def _slice(sample: str) -> int:
    number = sample.rpartition("#")[2]
    return int(number) if "#" in sample and number.isdecimal() else 0


def _require_pair(mask: Path, image: str) -> None:
    """A picture's mask may be drawn at another scale, but not in another shape."""
    is_volume = files.has_suffix(image, files.VOLUMES)
    if files.has_suffix(mask, files.VOLUMES) != is_volume:
        raise InputError(f"the mask of {image} should be {'a NIfTI file' if is_volume else 'a picture'}.")
    if is_volume:
        alone, beside = (volumes.read_mask(str(mask), reference).places for reference in (None, image))
        if not np.array_equal(alone, beside):
            raise InputError(f"the mask {mask} is not placed as {image} is. Save it with that file's affine.")
        drawn, shown = alone.shape, volumes.read_channels(image)[0].shape
        fits = drawn == shown
    else:
        answer, picture = images.read(mask), images.read(image)
        if len(answer.pages) not in (1, len(picture.pages)):
            raise InputError(
                f"the mask {mask} has {len(answer.pages)} pages, unlike {image}. Are they a pair?"
            )
        drawn, shown = answer.size, picture.size
        fits = same_aspect(drawn, shown)
    if not fits:
        sizes = ["×".join(map(str, shape)) for shape in (drawn, shown)]
        raise InputError(f"the mask {mask} is {sizes[0]}, but {image} is {sizes[1]}. Are they a pair?")
