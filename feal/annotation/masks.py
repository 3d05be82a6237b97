"""A site keeps a copy of each mask that an annotator hands in."""

import hashlib
import re
from pathlib import Path

from feal.data import files, read_mask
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


class MaskStore:
    """A site's copies of masks. A mask's label is its copy's path, which holds a digest of the content."""

    def __init__(self, folder: SiteFolder, schema: Schema) -> None:
        self._site, self._queue, self._schema = folder.path, folder.queue, schema
        self._decoded: dict[tuple[str, int], Array] = {}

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
        """Keep class indices that were drawn in a browser."""
        if mask.ndim != len(self._schema.geometry.size):
            raise InputError("it is a drawing on one slice, and this study asks for the whole volume's mask.")
        # A picture's mask is kept at the size at which it was drawn.
        grid = NativeImage() if self._schema.geometry.is_flat else NativeVolume(image or "")
        content, suffix = grid.mask_file(mask, self._schema.mask_values)
        return self._keep(content, f"drawn{suffix}")

    def alike(self, first: str, second: str, sample: str) -> bool:
        masks = self.read(first, sample), self.read(second, sample)
        known = (masks[0] != IGNORED) & (masks[1] != IGNORED)
        return bool(
            dice(overlaps(masks[0][known], masks[1][known], len(self._schema.classes)))[1:].min() >= ALIKE
        )

    def _keep(self, content: bytes, name: str) -> str:
        if not (self._site / (label := _label(content, name))).exists():
            store.write_bytes(self._site / label, content)
        return label

    def read(self, label: str, sample: str) -> Array:
        key = label, slice_of(sample)
        if key not in self._decoded:
            self._decoded[key] = read_mask(self._site / label, self._schema, key[1])
        return self._decoded[key]


def _label(content: bytes, name: str) -> str:
    return SiteFolder(Path()).mask(hashlib.sha256(content).hexdigest()[:16], name).as_posix()
