"""These routes give the page what shows a sample: its preview, and its pictures, values and sound."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Depends, Response
from fastapi.responses import FileResponse

from feal.annotation.previews import Preview, PreviewStore
from feal.maths.arrays import Array
from feal.storage.folders import SiteFolder
from feal.web import thumbnails

Found = tuple[SiteFolder, Preview]


def router(find: Callable[..., Found]) -> APIRouter:
    """`find` is the dependency that gives the sample which an address names."""
    routes = APIRouter()

    def stored(found: Annotated[Found, Depends(find)]) -> tuple[PreviewStore, Preview]:
        return PreviewStore(found[0]), found[1]

    Stored = Annotated[tuple[PreviewStore, Preview], Depends(stored)]

    @routes.get("")
    def describe(sample: Stored) -> Preview:
        previews, preview = sample
        return preview.model_copy(update={"fields": previews.fields(preview)})

    @routes.get("/thumbnail")
    def thumbnail(sample: Stored) -> Response:
        content, media_type = thumbnails.of(*sample)
        return Response(content, media_type=media_type)

    @routes.get("/picture")
    def picture(sample: Stored) -> Response:
        file = PreviewStore.picture(*sample)
        return _file(file, "image/png" if file.suffix == ".png" else "image/jpeg")

    @routes.get("/slices/{index}")
    def one_slice(sample: Stored, index: int, channel: int = 0) -> Response:
        return _numbers(PreviewStore.slice(*sample, channel, index))

    @routes.get("/signal")
    def signal(sample: Stored) -> Response:
        return _numbers(PreviewStore.signal(*sample))

    @routes.get("/sound")
    def sound(found: Annotated[Found, Depends(find)]) -> Response:
        return _file(found[0].clip(found[1].ticket), "audio/wav")

    return routes


def runs(mask: Array) -> list[tuple[int, int]]:
    """Write a mask's pixels in order, as runs of a class and a length."""
    pixels = mask.ravel()
    starts = np.append(0, np.flatnonzero(pixels[1:] != pixels[:-1]) + 1)
    return list(zip(pixels[starts].tolist(), np.diff(starts, append=len(pixels)).tolist(), strict=True))


def _numbers(values: Array) -> Response:
    return Response(values.tobytes(), media_type="application/octet-stream")


def _file(path: Path, media_type: str) -> Response:
    return FileResponse(path, media_type=media_type) if path.is_file() else Response(status_code=404)
