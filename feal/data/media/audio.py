"""This module turns recordings into mel spectrograms."""

import io
import math
import re

import numpy as np

from feal.data import files
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Sound

WINDOW_SECONDS = 0.064
RANGE_DECIBELS = 80
LONGEST_EXCERPT = 600
MAX_SAMPLE_RATE = 768_000
# A recorder that writes to a stream cannot know the length, and gives one near the top of 31 or 32 bits.
_UNKNOWN_LENGTH = 0x7FFF_0000


def read_clip(path: str, sound: Sound, start: float = 0, end: float = math.inf) -> Array:
    """Read mono samples from `start` to `end` seconds, cut or repeated to the clip's length."""
    from scipy.signal import resample_poly

    soundfile = files.library("soundfile", path)
    try:
        with soundfile.SoundFile(path) as file:
            rate = file.samplerate
            if rate > MAX_SAMPLE_RATE:
                raise InputError(f"{path} claims {rate:,} samples a second, over {MAX_SAMPLE_RATE:,}.")
            if _is_cut_short(file.extra_info):
                raise InputError(f"The recording {path} is cut short. Replace or remove it.")
            file.seek(min(round(start * rate), file.frames))
            wave = file.read(round(min(end - start, sound.seconds) * rate), always_2d=True).mean(axis=1)
    except (soundfile.SoundFileError, OSError) as error:
        raise InputError(f"Cannot read the recording {path}: {error} Replace or remove it.") from None
    if not len(wave):
        raise InputError(f"The recording {path} has no sound from {start:g} s on. Give times in seconds.")
    wave = resample_poly(np.nan_to_num(wave), sound.sample_rate, rate)
    return np.resize(wave, round(sound.seconds * sound.sample_rate))


def duration(path: str) -> float:
    """Return a recording's seconds, or NaN if it cannot be read. Decoding it will then say why."""
    soundfile = files.library("soundfile", path)
    try:
        return float(soundfile.info(path).duration)
    except (soundfile.SoundFileError, OSError):
        return math.nan


def excerpt(path: str, start: float, end: float) -> tuple[bytes, tuple[float, float]]:
    """Return a span of a readable recording, as a WAV file that a browser plays, and its seconds."""
    import soundfile

    with soundfile.SoundFile(path) as file:
        rate = file.samplerate
        file.seek(round(start * rate))
        wave = file.read(round(min(end - start, LONGEST_EXCERPT) * rate))
    soundfile.write(content := io.BytesIO(), wave, rate, "PCM_16", format="WAV")
    return content.getvalue(), (start, start + len(wave) / rate)


def overview(path: str, start: float, end: float, sound: Sound) -> tuple[Array, int]:
    """Return the spectrogram of a whole span, with its highest band first, and the hertz at its top.

    The model's would cut a long span, and repeat a short one.
    """
    rate, seconds = min(sound.sample_rate, 16_000), max(end - start, WINDOW_SECONDS)
    whole = Sound(sample_rate=rate, seconds=seconds, mels=sound.mels)
    return spectrogram(read_clip(path, whole, start, end), whole)[0, ::-1], rate // 2


def _is_cut_short(log: str) -> bool:
    """Tell whether libsndfile's log says that the file holds less sound than its header promises."""
    promised = re.search(r"^data : (\d+) \(should be", log, re.MULTILINE)
    return promised is not None and int(promised[1]) < _UNKNOWN_LENGTH


def mel_filters(sound: Sound, size: int) -> Array:
    """Make (mels, size // 2 + 1) triangles, evenly spaced on the scale 2595·log10(1 + f/700)."""
    top = np.log10(1 + sound.sample_rate / 2 / 700)
    edges = 700 * (10 ** np.linspace(0, top, sound.mels + 2)[:, None] - 1)
    hertz = np.fft.rfftfreq(size, 1 / sound.sample_rate)
    rising = (hertz - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - hertz) / (edges[2:] - edges[1:-1])
    return np.asarray(np.minimum(rising, falling).clip(min=0))


def spectrogram(wave: Array, sound: Sound) -> Array:
    """Return uint8, (1, mels, frames): the 80 dB below the peak, from half-overlapping Hann windows."""
    window = round(WINDOW_SECONDS * sound.sample_rate)
    # Padding the transform leaves no narrow band without a frequency of its own.
    size = max(window, 8 * sound.mels)
    frames = np.lib.stride_tricks.sliding_window_view(wave, window)[:: window // 2]
    power = np.abs(np.fft.rfft(frames * np.hanning(window + 1)[:-1], size)) ** 2
    bands = mel_filters(sound, size) @ power.T
    decibels = 10 * np.log10(np.maximum(bands / (bands.max() or 1), 10 ** (-RANGE_DECIBELS / 10)))
    return np.asarray(np.rint(255 * (1 + decibels / RANGE_DECIBELS)), np.uint8)[None]
