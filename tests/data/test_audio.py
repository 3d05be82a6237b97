import numpy as np
import pytest
import soundfile
from scipy import signal

from feal import data
from feal.data.media import audio
from feal.errors import InputError
from feal.schema import Sound

SOUND = Sound(sample_rate=4000, seconds=1, mels=32)


def tone(hertz, rate=4000, seconds=1.0):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)


def record(path, wave, rate=4000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, wave, rate)
    return path


def band_of(hertz, mels=32):
    return round(np.log10(1 + hertz / 700) / np.log10(1 + 2000 / 700) * (mels + 1)) - 1


def test_the_spectrogram_agrees_with_scipys_transform():
    wave = np.random.default_rng(0).normal(size=4000)
    transform = signal.stft(wave, nperseg=256, boundary=None, padded=False)[2]
    bands = audio.mel_filters(SOUND, 256) @ np.abs(transform) ** 2
    decibels = audio.spectrogram(wave, SOUND)[0] / 255 * 80 - 80
    np.testing.assert_allclose(decibels, 10 * np.log10(bands / bands.max()), atol=0.16)


def test_a_tone_lands_in_its_band_at_any_rate_and_length(tmp_path, whole):
    record(tmp_path / "low/mono.wav", tone(300, seconds=3))
    record(tmp_path / "high/stereo.wav", np.stack([tone(1200, 44100, 0.3)] * 2, axis=1), 44100)
    found = whole(tmp_path, clip_seconds=1.0, mels=32)
    assert (found.schema.modality, found.schema.shape) == ("audio", (1, 32, 30))
    for name, hertz in {"low/mono.wav": 300, "high/stereo.wav": 1200}.items():
        assert set(found.inputs[found.ids.index(name), 0].argmax(axis=0)) == {band_of(hertz)}
    assert (found.inputs.mean(), found.inputs.std()) == pytest.approx((0, 1), abs=1e-4)
    new = data.load_like(tmp_path / "low", found.schema, found.config.model_copy(update={"mels": 64}))
    np.testing.assert_array_equal(
        new.everything().batch([0], found.schema)[0], found.inputs[found.ids.index("low/mono.wav")]
    )


def test_silence_is_finite():
    assert not audio.spectrogram(np.zeros(4000), SOUND).any()


@pytest.mark.parametrize("length", [0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000])
def test_a_streamed_recording_of_unknown_length_is_read(tmp_path, length):
    path = record(tmp_path / "1.wav", tone(300))
    expected, content = audio.read_clip(str(path), SOUND), bytearray(path.read_bytes())
    for start in (4, content.index(b"data") + 4):
        content[start : start + 4] = length.to_bytes(4, "little")
    path.write_bytes(content)
    np.testing.assert_array_equal(audio.read_clip(str(path), SOUND), expected)


@pytest.mark.parametrize("kept", [10, 3000])
def test_a_truncated_recording_is_named(tmp_path, whole, kept):
    path = record(tmp_path / "a/1.wav", tone(300))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"a/1.wav"):
        whole(tmp_path)


def test_icbhi_has_cycles_patients_and_devices(tmp_path, save, simulate):
    names = [
        "101_1b1_Al_sc_Meditron",
        "101_1b2_Pr_sc_Meditron",
        "102_1b1_Tc_mc_Meditron",
        "103_2p3_Ll_mc_Litt3200",
    ]
    for i, name in enumerate(names):
        record(tmp_path / f"audio/{name}.wav", np.concatenate([tone(300 + i), tone(1200 + i)]))
        save(f"audio/{name}.txt", f"0.0\t1.0\t0\t{i % 2}\n1.0\t2.0\t1\t{i % 2}\n")
    found = simulate(tmp_path, test=0.0, clip_seconds=1.0, mels=32)
    site = found.sites["Meditron"]
    assert list(found.sites) == ["Litt3200", "Meditron"]
    assert site.pool_truth.labels == ["normal", "crackle", "wheeze", "both", "normal", "crackle"]
    assert site.pool.groups.tolist() == [0, 0, 0, 0, 1, 1]
    assert found.inputs[:2, 0].mean(axis=2).argmax(axis=1).tolist() == [band_of(300), band_of(1200)]
    save(
        "ICBHI_challenge_train_test.txt",
        "".join(f"{n}\t{'test' if '102' in n else 'train'}\n" for n in names),
    )
    assert simulate(tmp_path).sites["Meditron"].test.ids == [f"{names[2]}#1", f"{names[2]}#2"]
    save(f"audio/{names[0]}.txt", "1.0\t0.5\t0\t0\n")
    with pytest.raises(InputError, match="row 1 should hold a start"):
        simulate(tmp_path)


@pytest.fixture
def scales(tmp_path):
    """Six recordings of three seconds, each second at a pitch of its own."""
    for i in range(6):
        record(tmp_path / f"r{i}.wav", np.concatenate([tone(hertz + i) for hertz in (300, 700, 1200)]))


@pytest.mark.parametrize(
    "header", ["start,end", "Onset,Offset", "start_time,end_time", "Begin Time (s),End Time (s)"]
)
@pytest.mark.usefixtures("scales")
def test_any_manifest_with_a_start_and_an_end_gives_spans(save, whole, header):
    rows = 'r0.wav,0:02,,high\nr0.wav,,1,low\nr1.wav,"1,25",1.75,middle\nr2.wav,,,low\n'
    found = whole(save("spans.csv", f"file,{header},label\n{rows}"), clip_seconds=1.0, mels=32)
    assert found.ids == ["r0.wav#2-inf", "r0.wav#0-1", "r1.wav#1.25-1.75", "r2.wav"]
    assert found.labels == ["high", "low", "middle", "low"]
    pitches = found.inputs[:, 0].mean(axis=2).argmax(axis=1).tolist()
    assert pitches == list(map(band_of, (1200, 300, 700, 300)))
    assert "spans: column '{}' to column '{}'".format(*header.split(",")) in found.dataset.reading
    assert data.load_like(found.config.source, found.schema, found.config).everything().ids == found.ids


@pytest.mark.usefixtures("scales")
def test_a_recordings_spans_stay_on_one_side_of_the_split(save, simulate):
    rows = "".join(f"r{i}.wav,{k},{k + 1},{'ab'[k % 2]}\n" for i in range(6) for k in range(3))
    (site,) = simulate(save("spans.csv", f"file,start,end,label\n{rows}"), sites=1, test=0.4).sites.values()
    assert len(site.test) in (6, 9)
    assert set(site.pool.paths).isdisjoint(site.test.paths)


@pytest.mark.parametrize(
    ("cells", "settings"),
    [("60.5,63.5", {}), ("2024-01-01,2024-01-02", {}), ("1,2", {"ignore": ["start", "end"]})],
    ids=["cut already", "dates", "ignored"],
)
@pytest.mark.usefixtures("scales")
def test_other_starts_and_ends_leave_recordings_whole(save, whole, cells, settings):
    found = whole(save("m.csv", f"file,start,end,label\nr0.wav,{cells},a\nr1.wav,{cells},b\n"), **settings)
    assert found.ids == ["r0.wav", "r1.wav"]
    assert found.site.span(0) == (0, np.inf)


@pytest.mark.parametrize("cells", ["2,1", "-1,1", "soon,2", "1000,2000"])
@pytest.mark.usefixtures("scales")
def test_a_span_that_cannot_be_is_named(save, whole, cells):
    with pytest.raises(InputError, match=r"row 3.*in seconds"):
        whole(save("m.csv", f"file,start,end,label\nr0.wav,0,1,a\nr1.wav,{cells},b\n"))
