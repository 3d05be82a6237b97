"""A recording, or its part between two times in seconds, as a batch of one mel spectrogram."""

from typing import Any

import numpy as np
import soundfile
from scipy.signal import resample_poly


def from_audio(about: dict[str, Any], path: str, start: float = 0, end: float = np.inf) -> Any:
    rate, seconds, mels = (about["sound"][key] for key in ("sample_rate", "seconds", "mels"))
    with soundfile.SoundFile(path) as file:
        file.seek(round(start * file.samplerate))
        wave = file.read(round(min(end - start, seconds) * file.samplerate), always_2d=True).mean(axis=1)
        wave = np.resize(resample_poly(wave, rate, file.samplerate), round(seconds * rate))
    window = round(0.064 * rate)
    size = max(window, 8 * mels)
    frames = np.lib.stride_tricks.sliding_window_view(wave, window)[:: window // 2]
    power = np.abs(np.fft.rfft(frames * np.hanning(window + 1)[:-1], size)) ** 2
    edges = 700 * (np.geomspace(1, 1 + rate / 1400, mels + 2) - 1)
    filters = [np.interp(np.fft.rfftfreq(size, 1 / rate), edges[m : m + 3], [0, 1, 0]) for m in range(mels)]
    bands = np.array(filters) @ power.T
    decibels = 10 * np.log10(np.maximum(bands / (bands.max() or 1), 1e-8))
    return np.rint(255 * (1 + decibels / 80))[None, None].astype(np.float32) / 255
