"""This module brings arrays of images or volumes to the model's grid, as their files would be."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from PIL import Image

from feal.data import cache, limits
from feal.data.dataset import ReadRequest
from feal.data.limits import MAX_CHANNELS, MAX_PIXELS, MAX_VOXELS
from feal.data.media import images, scans
from feal.data.media.cases import Case, CaseReader
from feal.data.media.intensity import CaseFacts, ImageSurvey
from feal.data.media.masks import Mask
from feal.data.media.native import NativeImage, NativeVolume
from feal.data.media.placement import Shape
from feal.data.media.storing import CaseWriter
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import planning


@dataclass(frozen=True)
class ArrayDecoder:
    """An array decoder takes `count` samples in blocks, with their channels first, last or not at all."""

    source: str
    version: str
    is_whole: bool
    blocks: Callable[[], Iterator[Array]]
    count: int
    request: ReadRequest

    def decoded(
        self, shape: Shape, has_bytes: bool, masks: Iterator[Array] | None
    ) -> tuple[cache.CacheEntry, ImageSurvey | None, CaseReader]:
        """`shape` is that of one sample, and `masks` has blocks of them."""
        request, config, survey = self.request, self.request.config, None
        wanted, scale, derived, has_masks = (
            request.model_input,
            request.scale,
            request.derived,
            masks is not None,
        )
        shapes = [self._native(np.broadcast_to(np.uint8(0), (1, *shape)))]
        plan = request.like.plan if request.like else derived.plan if derived else None
        if not request.like and (self.is_whole or has_masks or not has_bytes):
            cases = (self._surveyed(block[[row]]) for block in self.blocks() for row in range(len(block)))
            about = [self.source, self.is_whole, config.intensity_rule, bool(config.intensity)]
            survey = ImageSurvey.cached(about, self.version, cases)
            shapes, scale = survey.shapes(), scale if derived else survey.scale(scale)
        shape = (NativeVolume if self.is_whole else NativeImage).stored_shape(shapes, config)
        if wanted and (wanted.is_large if self.is_whole else wanted.is_flat):
            shape = (shape[0], *wanted.size) if self.is_whole else wanted.shape
        elif derived and len(derived.shape) == len(shape) and config.fit == "pad":
            shape = derived.shape
        elif survey and not derived:
            plan = planning.plan(
                planning.histograms(survey.cases, shape[0], len(shape) - 1), config, has_masks
            )
        reader = request.reader(shape, scale, plan, has_masks)
        subject = ["arrays", self.source, repr(reader), has_masks and config.mask]
        return cache.entry(subject, self.version, partial(self._build, reader, masks)), survey, reader

    def _arranged(self, block: Array) -> Array:
        """Give a block as (N, C, H, W) or (N, C, slices, H, W)."""
        shape = block.shape[1:]
        if self.is_whole:
            last = len(shape) == 4 and shape[3] <= MAX_CHANNELS < shape[0]
            block = np.moveaxis(block, -1, 1) if last else block.reshape(-1, *(1, *shape)[-4:])
            if block.shape[1] > MAX_CHANNELS or math.prod(shape) > MAX_VOXELS:
                raise InputError(
                    f"{self.source} holds samples of shape {shape}: not volumes of at most {MAX_CHANNELS} "
                    f"channels and {MAX_VOXELS:,} voxels."
                )
            return block
        first = len(shape) == 3 and shape[2] not in (1, 3, 4)
        block = block if first else np.moveaxis(block.reshape(-1, *(*shape, 1)[:3]), -1, 1)
        if block.shape[1] not in (1, 3, 4) or math.prod(block.shape[2:]) > MAX_PIXELS:
            raise InputError(
                f"{self.source} holds samples of shape {shape}: not 2-D images of at most {MAX_PIXELS:,} "
                "pixels. If they are volumes, set data.unit=volume."
            )
        return block

    def _native(self, block: Array) -> Shape:
        channels, *size = self._arranged(block).shape[1:]
        return channels if self.is_whole else min(channels, 3), *size

    def _channels(self, sample: Array) -> list[Array]:
        return list(scans.finite(sample if self.is_whole else sample[:3, None]))

    def _surveyed(self, block: Array) -> CaseFacts:
        config, is_deep = self.request.config, block.dtype != np.uint8
        facts = CaseFacts.of(self._native(block), [block[0]] * is_deep, are_files=False)
        may_be_scan = config.intensity_rule in ("ct", "mri") or (
            self.is_whole and config.intensity_rule == "auto"
        )
        if not is_deep or config.intensity or not may_be_scan:
            return facts
        return scans.surveyed(facts, self._channels(self._arranged(block)[0]), config)

    def _build(
        self, reader: CaseReader, masks: Iterator[Array] | None, writer: cache.Writer
    ) -> dict[str, Any]:
        limits.require_room((reader.channels, *reader.grid.size), self.count)
        stored, done, each_mask = CaseWriter(writer, reader), 0, chain.from_iterable(masks or ())
        for block in map(self._arranged, self.blocks()):
            fits = block.dtype == np.uint8 and block.shape[1:] == (reader.channels, *reader.grid.size)
            if fits and masks is None and not reader.grid.plan:
                cases = iter([Case(block, cache.row_digests(block), reader.grid.place(block.shape[2:]))])
            else:
                cases = (self._case(sample, reader) for sample in block)
            for case in cases:
                stored.add(case)
                if masks is not None:
                    drawn = Mask.of(next(each_mask).squeeze()[None].astype(float), self.source)
                    size = case.placement.native if reader.delivers else case.placement.inner
                    stored.add_mask(replace(case, mask=drawn.resized(size)), self.source)
                self.request.report(done := done + len(case.pixels), self.count)
        return stored.facts()

    def _case(self, sample: Array, reader: CaseReader) -> Case:
        if reader.windows:
            return reader.of_scan(scans.Scan(self._channels(sample), sample.dtype == np.uint8), self.source)
        sample, said = reader.scale.apply(sample)
        if self.is_whole:
            planes, size = sample.swapaxes(0, 1), sample.shape[1:]
        else:
            picture = Image.fromarray(sample[0] if len(sample) == 1 else np.moveaxis(sample, 0, -1))
            size = 1, *sample.shape[1:]
            planes = images.fit(picture, (reader.channels, *reader.grid.place(size[1:]).unshrunk))[None]
        case = reader.of_bytes(planes, size, self.source)
        return replace(case, digests=cache.row_digests(case.pixels), remarks=said + case.remarks)
