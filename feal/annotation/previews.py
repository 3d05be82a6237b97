"""A preview shows a queued sample to a person. The page needs no data but the site's previews."""

import io
import math
from collections.abc import Iterator

import numpy as np
import safetensors
from PIL import Image
from pydantic import BaseModel, Field

from feal.data import SiteData
from feal.data.inputs import Features, Signals
from feal.data.media import audio, images, placement
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Schema
from feal.storage import records, store
from feal.storage.folders import SiteFolder
from feal.targets import target_for

LONGEST_SIDE, MOST_POINTS, MOST_FIELDS = 1600, 20_000, 2000
MOST_VOXELS = 512 * 512 * 400


class Preview(BaseModel):
    """What the page shows of one sample."""

    ticket: str
    id: str
    row: str | None = None
    """Where its id is a row number and the table has changed since, the sample's row now."""
    audit: bool = False
    picture: tuple[int, int] | None = None
    """The height and width of `TICKET.png`."""
    slices: int | None = None
    """A whole volume has so many such pictures, in `TICKET.safetensors`."""
    span: tuple[float, float] | None = None
    """The seconds of its recording that `TICKET.wav` holds."""
    fields: list[tuple[str, str]] = Field(default_factory=list)
    signal: list[list[float]] = Field(default_factory=list)
    guess: str | None = None
    outline: bool = False
    """Whether `TICKET.guess.safetensors` holds the model's mask, as class indices."""

    @property
    def grid(self) -> tuple[int, ...]:
        """The shape of a mask on it."""
        return *filter(None, [self.slices]), *(self.picture or ())


class CyclePreviews(BaseModel):
    """The previews of the samples queued in one cycle."""

    suggests: bool
    cards: list[Preview]
    open_set: bool = False
    """Whether a sample may be answered as of no class."""


class PreviewStore:
    """A site's previews: a list for each cycle, and each sample's pictures and sound."""

    def __init__(self, folder: SiteFolder) -> None:
        self._folder = folder

    def of_cycle(self, cycle: int) -> CyclePreviews | None:
        file = self._folder.previews(cycle)
        return records.read(CyclePreviews, file) if file.exists() else None

    def by_cycle(self) -> Iterator[tuple[int, CyclePreviews]]:
        for cycle in sorted(int(file.stem.partition("-")[2]) for file in self._folder.previews):
            if batch := self.of_cycle(cycle):
                yield cycle, batch

    def save(self, cycle: int, batch: CyclePreviews) -> None:
        records.write(self._folder.previews(cycle), batch)

    def make(self, data: SiteData, row: int, ticket: str) -> Preview:
        pool, preview = data.pool, Preview(ticket=ticket, id=data.pool.ids[row])
        place, path = pool.rows[row], pool.paths[row]
        if pool.shown and pool.geometry.is_large:
            window = pool.shown.intensity
            slices = _shrunk(pool.native(row).pixels(window)) if path else pool.pixels(row)[0]
            store.write_arrays(self._folder.slices(ticket), {"slices": slices})
            preview.slices, preview.picture = len(slices), (slices.shape[1], slices.shape[2])
        elif pool.shown:
            pixels, picture = pool.pixels(row), None
            if path and (sound := pool.shown.sound):
                clip, (start, end) = audio.excerpt(path, *data.span(row))
                store.write_bytes(self._folder.clip(ticket), clip)
                # The model's spectrogram repeats a short clip, and has its lowest band first.
                preview.span, frames = (
                    (start, end),
                    math.ceil(pixels.shape[2] * (end - start) / sound.seconds),
                )
                pixels = pixels[:, ::-1, :frames]
            elif path:
                picture = Image.fromarray(pool.native(row).pixels(pool.shown.intensity))
            picture = picture or Image.fromarray(pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels[0])
            picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            store.write_bytes(self._folder.picture(ticket), _png(picture))
            preview.picture = picture.height, picture.width
        elif isinstance(pool.inputs, Signals):
            series = pool.inputs.values[place]
            series = series[:, ~np.isnan(series[0])]
            preview.signal = series[:, :: 1 + series.size // MOST_POINTS].tolist()
        elif isinstance(pool.inputs, Features):
            preview.fields = _fields(pool.inputs, place)[:MOST_FIELDS]
        return preview

    def slice(self, preview: Preview, index: int) -> bytes:
        """Return one slice of a volume as a PNG file."""
        if not 0 <= index < (preview.slices or 0):
            raise InputError("The sample has no such slice.")
        with safetensors.safe_open(self._folder.slices(preview.ticket), "np") as file:
            return _png(Image.fromarray(file.get_slice("slices")[index : index + 1][0]))

    def suggest(self, preview: Preview, guess: Array, schema: Schema) -> None:
        if target_for(schema).control == "brush":
            store.write_arrays(self._folder.suggested_mask(preview.ticket), {"mask": guess.astype(np.uint8)})
            preview.outline = True
        else:
            preview.guess = target_for(schema).coding.text(guess)

    def outline(self, preview: Preview) -> Array:
        mask = store.read_arrays(self._folder.suggested_mask(preview.ticket))[0]["mask"]
        return placement.enlarged(mask, preview.grid)


def _png(picture: Image.Image) -> bytes:
    picture.save(content := io.BytesIO(), "PNG", compress_level=1)
    return content.getvalue()


def _shrunk(slices: Array) -> Array:
    """A volume is shown at full size, unless that would burden a browser."""
    scale = min(1, math.sqrt(MOST_VOXELS / slices.size))
    return images.resize(slices, tuple(round(scale * side) for side in slices.shape[1:]))


def _fields(table: Features, place: int) -> list[tuple[str, str]]:
    def shown(name: str, value: np.float32) -> str:
        if np.isnan(value):
            return ""
        words = table.spellings.get(name) or table.categories.get(name)
        return words[int(value)] if words else np.format_float_positional(value, trim="-")

    cells = zip(table.names, table.headers or table.names, table.values[place], strict=True)
    return [(header or name, shown(name, value)) for name, header, value in cells]
