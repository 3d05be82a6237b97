"""A thumbnail stands for a sample in the list of answers. It is made from the preview, and never stored."""

import io
from collections.abc import Iterable
from html import escape

import numpy as np
from PIL import Image

from feal.annotation.previews import Preview, PreviewStore, extremes
from feal.data.media import images, intensity

SIDE, LINES, LETTERS = 160, 7, 20


def of(previews: PreviewStore, preview: Preview) -> tuple[bytes, str]:
    """Return a small picture of any kind of sample, and its media type."""
    if preview.picture:
        _picture(previews, preview).save(content := io.BytesIO(), "PNG", compress_level=1)
        return content.getvalue(), "image/png"
    parts = "".join((_curves if preview.signal or preview.points else _lines)(previews, preview))
    frame = f'xmlns="http://www.w3.org/2000/svg" width="{SIDE}" height="{SIDE}" viewBox="0 0 {SIDE} {SIDE}"'
    return (
        f'<svg {frame}><rect width="100%" height="100%" fill="white"/>{parts}</svg>'.encode(),
        "image/svg+xml",
    )


def _picture(previews: PreviewStore, preview: Preview) -> Image.Image:
    height, width = preview.grid[-2:]
    sides = np.array([1, 2] if preview.span else [height * preview.pose.aspect, width])
    height, width = np.rint(SIDE * sides / sides.max()).clip(1).astype(int).tolist()
    if preview.channels:
        channel = preview.channels[0]
        shades = intensity.to_bytes(previews.slice(preview, 0, (preview.slices or 1) // 2), *channel.window)
        page = Image.fromarray(255 - shades if channel.inverted else shades)
    else:
        page = images.read(previews.picture(preview), SIDE).pages[0]
    pixels = images.turned(images.fit(page, (3, height, width)), preview.pose.turn)
    return Image.fromarray(pixels.transpose(1, 2, 0))


def _curves(previews: PreviewStore, preview: Preview) -> Iterable[str]:
    channels = extremes(previews.signal(preview)[:4], 2 * SIDE).astype(float)
    for band, values in enumerate(channels):
        across = np.linspace(4, SIDE - 4, len(values))
        down = (band + 0.9 - 0.8 * (values - values.min()) / (np.ptp(values) or 1)) * SIDE / len(channels)
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(across, down, strict=True))
        yield f'<polyline points="{points}" fill="none" stroke="#0072b2" stroke-width="1.5"/>'


def _lines(previews: PreviewStore, preview: Preview) -> Iterable[str]:
    for line, (name, cell) in enumerate(previews.fields(preview)[:LINES], 1):
        name, cell = ("".join(filter(str.isprintable, text[:LETTERS])) for text in (name, cell))
        words = f'<tspan fill="#5b6571">{escape(name[: LETTERS // 2])}</tspan> {escape(cell)}'
        yield f'<text x="6" y="{21 * line}" font-family="sans-serif" font-size="15">{words}</text>'
