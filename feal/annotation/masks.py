"""A site keeps a copy of each mask that an annotator hands in."""

import hashlib
import re
import zlib
from pathlib import Path

import numpy as np

from feal.data import files, read_mask
from feal.data.media import images
from feal.data.media.native import NativeImage, NativeVolume, require_pair, slice_of
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.metrics.segmentation import dice, overlaps
from feal.schema import IGNORED, Schema
from feal.storage import store
from feal.storage.folders import SiteFolder

ALIKE = 0.8
"""Two readers agree if their masks have this Dice in every class."""
_ONE_REGION = re.compile(r"task-\d+-annotation-\d+-by-")


def alike(first: Array, second: Array, classes: int) -> bool:
    """Tell whether two readers' masks of one sample agree. They may have been drawn at different scales."""
    second = images.resize(second, first.shape, nearest=True)
    known = (first != IGNORED) & (second != IGNORED)
    return bool(dice(overlaps(first[known], second[known], classes))[1:].min() >= ALIKE)


class MaskStore:
    """A site's copies of masks. A mask's label is its copy's path, which holds a digest of the content."""

    def __init__(self, folder: SiteFolder, schema: Schema) -> None:
        self._site, self._queue, self._schema = folder.path, folder.queue, schema
        self._decoded: dict[tuple[str, int], tuple[bytes, tuple[int, ...]]] = {}

    def accept(self, text: str, sample: str, image: str | None, earlier: str | None) -> str:
        """Check and copy the file that `text` names. `earlier` is what the same source said last."""
        file = Path(files.Finder(self._queue).find(text))
        stem = files.stem(file.name)
        name = store.folder_name(stem) + file.name.removeprefix(stem)
        if _ONE_REGION.match(stem) and len(self._schema.classes) > 2:
            raise InputError(
                f"{file.name} is one region of Label Studio's, with no class. Export as JSON instead."
            )
        if not file.is_file() and earlier and earlier.partition("-")[2] == name:
            return earlier  # Tidied away since it was copied.
        try:
            content = file.read_bytes()
        except (OSError, ValueError):
            raise InputError(f"cannot read the mask {file}. Give its path from the queue's folder.") from None
        if _label(content, name) != earlier:
            read_mask(file, self._schema, slice_of(sample))
            if image:
                require_pair(file, image)
        return self._keep(content, name)

    def drawn(self, mask: Array, image: str | None) -> str:
        """Keep class indices that were drawn in a browser, on the grid of the image's own file."""
        if mask.ndim != len(self._schema.geometry.size):
            raise InputError("it is a drawing on one slice, and this study asks for the whole volume's mask.")
        as_scan = bool(self._schema.plan and self._schema.plan.windows)
        grid = (NativeImage if self._schema.geometry.is_flat else NativeVolume)(image or "", as_scan=as_scan)
        content, suffix = grid.mask_file(mask, self._schema.mask_values)
        return self._keep(content, f"drawn{suffix}")

    def _keep(self, content: bytes, name: str) -> str:
        if not (self._site / (label := _label(content, name))).exists():
            store.write_bytes(self._site / label, content)
        return label

    def read(self, label: str, sample: str) -> Array:
        """Give a mask as class indices, at the size at which it was drawn."""
        key = label, slice_of(sample)
        if key not in self._decoded:
            mask = read_mask(self._site / label, self._schema, key[1])
            self._decoded[key] = zlib.compress(mask.tobytes(), 1), mask.shape
        packed, shape = self._decoded[key]
        return np.frombuffer(zlib.decompress(packed), np.uint8).reshape(shape)


def _label(content: bytes, name: str) -> str:
    return SiteFolder(Path()).mask(hashlib.sha256(content).hexdigest()[:16], name).as_posix()
