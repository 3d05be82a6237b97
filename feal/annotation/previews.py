"""A preview shows a queued sample to a person. The page needs no data but the site's previews."""

import io
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import safetensors
from PIL import Image
from pydantic import BaseModel, Field

from feal.data import SiteData
from feal.data.inputs import Cells, Features, Signals
from feal.data.media import audio, images, placement, viewing
from feal.data.media.native import NativeImage
from feal.data.media.viewing import Measured, Pose
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Levels, Schema, Sound
from feal.storage import records, store
from feal.storage.folders import SiteFolder
from feal.targets import target_for

LONGEST_SIDE = 1600
"""A larger image is shrunk, unless it is to be drawn on. Then only what a browser can hold limits it:"""
LONGEST_CANVAS, MOST_PIXELS, MOST_VOXELS = 2**14, 2**25, 2**28
MOST_POINTS = 2**21
MOST_LISTED = 1000
"""A row or a signal with more values has a file of its own, so that the cycle's list stays small."""


class Channel(BaseModel):
    """How to show one channel of a scan's values."""

    window: Levels = (0, 255)
    is_ct: bool = False
    inverted: bool = False
    dtype: str = "uint8"


class Preview(BaseModel):
    """What the page shows of one sample."""

    ticket: str
    id: str
    row: str | None = None
    """Where its id is a row number and the table has changed since, the sample's row now."""
    audit: bool = False
    picture: tuple[int, int] | None = None
    """The height and width of `TICKET.png` or `TICKET.jpg`, or of a scan's slices."""
    slices: int | None = None
    """How many slices a whole volume has."""
    channels: list[Channel] = Field(default_factory=list)
    """Those of a scan, whose values are in `TICKET.safetensors`."""
    pose: Pose = Pose()
    span: tuple[float, float] | None = None
    """The seconds of its recording that `TICKET.wav` holds. The picture is then their spectrogram."""
    hertz: int | None = None
    """The frequency at the top of that."""
    fields: Cells = Field(default_factory=list)
    is_wide: bool = False
    """Whether its fields are in `TICKET.safetensors`, and not here."""
    signal: list[list[float]] = Field(default_factory=list)
    points: tuple[int, int] | None = None
    """The channels and the length of a signal that is in `TICKET.safetensors`, and not here."""
    guess: str | None = None
    outline: bool = False
    """Whether `TICKET.guess.safetensors` holds the model's mask, as class indices."""

    def model_post_init(self, _: object) -> None:
        if self.slices and not self.channels:  # Format 2 kept one channel of a volume, as bytes.
            self.channels = [Channel()]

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
    """A site's previews: a list for each cycle, and each sample's pictures, values and sound."""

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

    def make_all(self, data: SiteData, rows: Sequence[int] | Array, tickets: Sequence[str]) -> list[Preview]:
        """Write the files of these samples of the pool, and return their previews."""
        pool, writer = data.pool, _Writer(self._folder, data)
        previews = [Preview(ticket=t, id=pool.ids[row]) for row, t in zip(rows, tickets, strict=True)]
        if pool.shown:
            for place in np.argsort(pool.rows[rows]):  # The slices of one scan then follow one another.
                preview, row = previews[place], rows[place]
                if not pool.paths[row]:
                    writer.array(preview, row)
                elif pool.shown.sound:
                    writer.recording(preview, row, pool.shown.sound)
                else:
                    writer.file(preview, row)
        elif isinstance(pool.inputs, Signals):
            for preview, place in zip(previews, pool.rows[rows], strict=True):
                writer.signal(preview, pool.inputs.values[place])
        elif isinstance(pool.inputs, Features):
            for preview, cells in zip(previews, pool.inputs.cells(pool.rows[rows]), strict=True):
                writer.row(preview, cells)
        return previews

    def picture(self, preview: Preview) -> Path:
        photo = self._folder.photo(preview.ticket)
        return photo if photo.exists() else self._folder.picture(preview.ticket)

    def slice(self, preview: Preview, channel: int, index: int) -> Array:
        """Return the values in one slice of a scan."""
        if not (0 <= index < (preview.slices or 1) and 0 <= channel < len(preview.channels)):
            raise InputError("The sample has no such slice.")
        with safetensors.safe_open(self._folder.slices(preview.ticket), "np") as file:
            if "slices" in file.keys():  # noqa: SIM118 - as format 2 wrote it
                return np.asarray(file.get_slice("slices")[index : index + 1][0])
            place, bounds = channel * (preview.slices or 1) + index, file.get_tensor("bounds").tolist()
            packed = file.get_slice("packed")[bounds[place] : bounds[place + 1]]
        return _unpacked(packed.tobytes(), preview.channels[channel].dtype).reshape(preview.grid[-2:])

    def fields(self, preview: Preview) -> Cells:
        if preview.is_wide:
            return list(map(tuple, store.read_arrays(self._folder.slices(preview.ticket))[1]["fields"]))
        return preview.fields

    def signal(self, preview: Preview) -> Array:
        """Return float32, (channels, values). There are fewer values than points in a very long one."""
        if preview.points:
            return store.read_arrays(self._folder.slices(preview.ticket))[0]["signal"]
        return np.array(preview.signal, np.float32)

    def suggest(self, preview: Preview, guess: Array, schema: Schema) -> None:
        if target_for(schema).control == "brush":
            store.write_arrays(self._folder.suggested_mask(preview.ticket), {"mask": guess.astype(np.uint8)})
            preview.outline = True
        else:
            preview.guess = target_for(schema).coding.text(guess)

    def outline(self, preview: Preview) -> Array:
        mask = store.read_arrays(self._folder.suggested_mask(preview.ticket))[0]["mask"]
        return placement.enlarged(mask, preview.grid)


class _Writer:
    """A writer stores what shows each kind of sample, and describes it in the sample's preview."""

    def __init__(self, folder: SiteFolder, data: SiteData) -> None:
        self._folder, self._data, self._pool = folder, data, data.pool
        self._measured = lru_cache(maxsize=1)(self._measure)

    def row(self, preview: Preview, cells: Cells) -> None:
        preview.is_wide = len(cells) > MOST_LISTED
        if preview.is_wide:
            store.write_arrays(self._folder.slices(preview.ticket), {}, {"fields": cells})
        else:
            preview.fields = cells

    def signal(self, preview: Preview, series: Array) -> None:
        series = series[:, ~np.isnan(series[0])]
        if series.size > MOST_LISTED:
            preview.points = len(series), series.shape[1]
            kept = extremes(series, MOST_POINTS // len(series))
            store.write_arrays(self._folder.slices(preview.ticket), {"signal": kept})
        else:
            preview.signal = series.tolist()

    def recording(self, preview: Preview, row: int, sound: Sound) -> None:
        path = self._pool.files[row]
        clip, preview.span = audio.excerpt(path, *self._data.span(row))
        store.write_bytes(self._folder.clip(preview.ticket), clip)
        bands, preview.hertz = audio.overview(path, *preview.span, sound)
        self._picture(preview, bands[None])

    def array(self, preview: Preview, row: int) -> None:
        """A sample that came in an array is kept only as the model sees it."""
        pixels, shown = self._pool.pixels(row), self._pool.shown
        if shown and shown.grids:
            tall, wide = shown.grids.sizes[self._pool.rows[row]][-2:] / pixels.shape[-2:]
            preview.pose = Pose(float(tall / wide))
        if pixels.ndim == 3 and len(pixels) in (1, 3):
            self._picture(preview, pixels)
        else:
            self._scan(preview, [Measured(one.reshape(-1, *one.shape[-2:]), (0, 255)) for one in pixels])

    def file(self, preview: Preview, row: int) -> None:
        native, is_whole = self._pool.native(row), self._pool.geometry.is_large
        more = self._data.dataset.table.loc[self._pool.rows[row]].get("more_paths") or ()
        preview.pose = Pose.of(native, is_whole)
        if is_whole or more or viewing.has_values(native):
            channels = self._measured(replace(native, index=0), *more)
            if not is_whole and len(channels[0].values) > 1:
                channels = [replace(one, values=one.values[native.index][None]) for one in channels]
            self._scan(preview, channels)
        else:
            found = images.read(native.path, None if self._data.dataset.masks else LONGEST_SIDE)
            page = found.pages[native.index if len(found.pages) > 1 else 0]
            shape = 1 if page.mode == "L" else 3, *self._fitting(1, *found.size)
            self._picture(preview, images.fit(page, shape), found.lossy)

    def _measure(self, native: NativeImage, *more: str) -> list[Measured]:
        """Where the experiment names a window for its scans, they are first shown in that."""
        found = [one for path in (native.path, *more) for one in viewing.measured(replace(native, path=path))]
        declared = self._pool.shown.intensity if self._pool.shown and native.as_scan else None
        return [replace(one, window=declared) if declared and not one.inverted else one for one in found]

    def _fitting(self, slices: int, height: int, width: int) -> tuple[int, int]:
        longest = LONGEST_CANVAS if self._data.dataset.masks else LONGEST_SIDE
        room = min(MOST_PIXELS, MOST_VOXELS / slices) / (height * width)
        scale = min(1, longest / max(height, width), math.sqrt(room))
        return max(1, int(scale * height + 1e-6)), max(1, int(scale * width + 1e-6))

    def _picture(self, preview: Preview, pixels: Array, lossy: bool = False) -> None:
        """A large photograph would take ten times the room and the time without loss."""
        picture = Image.fromarray(pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels[0])
        preview.picture, content = (picture.height, picture.width), io.BytesIO()
        if lossy and max(picture.size) > LONGEST_SIDE:
            picture.save(content, "JPEG", quality=95, subsampling=0)
            store.write_bytes(self._folder.photo(preview.ticket), content.getvalue())
        else:
            picture.save(content, "PNG", compress_level=1)
            store.write_bytes(self._folder.picture(preview.ticket), content.getvalue())

    def _scan(self, preview: Preview, channels: list[Measured]) -> None:
        slices = len(channels[0].values)
        preview.picture = size = self._fitting(*channels[0].values.shape)
        preview.slices, planes = slices if self._pool.geometry.is_large else None, list[bytes]()
        for one in channels[: MOST_VOXELS // (slices * math.prod(size))]:
            dtype = _exact_type(one.values)
            planes += (_packed(images.resize(plane.astype(np.float32), size), dtype) for plane in one.values)
            channel = Channel(window=one.window, is_ct=one.is_ct, inverted=one.inverted, dtype=dtype)
            preview.channels.append(channel)
        packed, bounds = np.frombuffer(b"".join(planes), np.uint8), np.cumsum([0, *map(len, planes)])
        store.write_arrays(self._folder.slices(preview.ticket), {"packed": packed, "bounds": bounds})


def extremes(series: Array, most: int) -> Array:
    """Shorten (channels, length) to `most` values, keeping the lowest and the highest of each stretch."""
    if series.shape[1] <= most:
        return series
    starts = np.linspace(0, series.shape[1], most // 2, endpoint=False).astype(np.intp)
    ends = [end.reduceat(series, starts, axis=1) for end in (np.minimum, np.maximum)]
    return np.stack(ends, axis=2).reshape(len(series), -1)


def _exact_type(values: Array) -> str:
    """Choose the smallest type that holds these values as they are."""
    if values.dtype.kind == "f" and not all(np.array_equal(plane, np.rint(plane)) for plane in values):
        return "float32"
    low, high = values.min(), values.max()
    fitting = (name for name in ("uint8", "int16", "uint16") if np.iinfo(name).min <= low)
    return next((name for name in fitting if high <= np.iinfo(name).max), "float32")


def _packed(plane: Array, dtype: str) -> bytes:
    """The numbers' high bytes are alike, so they compress quickly once they lie together."""
    numbers = (plane if dtype == "float32" else np.rint(plane)).astype(dtype).reshape(-1, 1)
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return packer.compress(numbers.view(np.uint8).T.tobytes()) + packer.flush()


def _unpacked(content: bytes, dtype: str) -> Array:
    by_byte = np.frombuffer(zlib.decompress(content), np.uint8).reshape(np.dtype(dtype).itemsize, -1)
    return np.column_stack(list(by_byte)).view(dtype)
