"""Label Studio's masks and audio spans, against its own SDK's converter."""

import json
from urllib.parse import unquote

import made_up
import numpy as np
import pandas as pd
import pytest
import soundfile
from label_studio_sdk.converter import Converter, brush
from PIL import Image

import feal

SIZE = {"original_width": 16, "original_height": 16, "from_name": "label", "to_name": "shown"}


def stroke(name, pixels):
    value = {"format": "rle", "rle": brush.mask2rle(pixels.astype(np.uint8) * 255), "brushlabels": [name]}
    return SIZE | {"type": "brushlabels", "value": value}


@pytest.fixture
def waiting(tmp_path):
    rows = pd.read_csv(made_up.pictures(tmp_path, count=8))[["path"]]
    rows.to_csv(tmp_path / "open.csv", index=False)
    settings = {"data.task": "segmentation", "data.classes": ["background", "rim", "cup"], "data.sites": 1}
    settings |= {"query.oracle": "human", "query.budget": 5, "query.cycles": 1}

    def run():
        return made_up.run(tmp_path / "open.csv", tmp_path / "run", settings)

    with pytest.raises(feal.WaitingForLabels):
        run()
    queue = tmp_path / "run/sites/site-1/queue"
    return run, queue, json.loads((queue / "cycle-1.tasks.json").read_text())


def exported(tasks, results):
    annotations = [
        {"id": 1, "result": own or [], "was_cancelled": own is None, "completed_by": 1} for own in results
    ]
    return [
        task | {"id": i, "annotations": [own]}
        for i, (task, own) in enumerate(zip(tasks, annotations, strict=True))
    ]


def kept(queue):
    labels = pd.read_csv(queue.parent / "labels.csv").set_index("id").label
    return {sample: np.asarray(Image.open(queue.parent / file)) for sample, file in labels.items()}


def test_strokes_polygons_empty_masks_and_skips_are_all_read(waiting):
    run, queue, tasks = waiting
    y, x = np.mgrid[:16, :16]
    rim, cup, specks = np.hypot(y - 7, x - 9) < 6, np.hypot(y - 7, x - 9) < 3, (x * y) % 3 == 1
    corners = [[25, 50], [75, 50], [75, 100], [25, 100]]
    polygon = SIZE | {"type": "polygonlabels", "value": {"points": corners, "polygonlabels": ["cup"]}}
    results = [
        [stroke("cup", cup), stroke("rim", rim)],
        [stroke("rim", specks), stroke("rim", cup)],
        [polygon],
        [],
        None,
    ]
    (queue / "project.json").write_text(json.dumps(exported(tasks, results)))
    assert run().cycles()[0].labels == 4
    masks = [kept(queue)[task["data"]["sample"]] for task in tasks[:4]]
    np.testing.assert_array_equal(masks[0], rim.astype(int) + cup)
    np.testing.assert_array_equal(masks[1], specks | cup)
    square = (y >= 8) & (x >= 4) & (x < 12)
    assert (masks[2][square] == 2).all()
    assert (masks[2] == 2).sum() <= 81
    assert not masks[3].any()


def test_the_converters_flat_export_is_read_and_its_region_files_are_refused(waiting, tmp_path):
    run, queue, tasks = waiting
    rim = np.arange(256).reshape(16, 16) > 100
    (tmp_path / "whole.json").write_text(json.dumps(exported(tasks, [[stroke("rim", rim)]] * 5)))
    (tmp_path / "png").mkdir()
    converter = Converter((queue / "label-studio.xml").read_text(), str(tmp_path))
    converter.convert(str(tmp_path / "whole.json"), str(tmp_path / "png"), "BRUSH_TO_PNG", is_dir=False)
    region = next((tmp_path / "png").glob("*.png"))
    pd.DataFrame([{"ticket": tasks[0]["data"]["ticket"], "label": region}]).to_csv(
        queue / "png.csv", index=False
    )
    with pytest.raises(feal.InputError, match="Export as JSON instead"):
        run()
    (queue / "png.csv").unlink()
    converter.convert(str(tmp_path / "whole.json"), str(queue), "JSON_MIN", is_dir=False)
    run()
    np.testing.assert_array_equal(list(kept(queue).values()), [rim] * 5)


@pytest.mark.parametrize("rle", [[0, 1], [0] * 20, [0, 0, 4, 0, 57, 27, 252]])
def test_a_damaged_stroke_is_named(waiting, rle):
    run, queue, tasks = waiting
    damaged = SIZE | {"value": {"rle": rle, "brushlabels": ["rim"]}}
    (queue / "project.json").write_text(json.dumps(exported(tasks[:1], [[damaged]])))
    with pytest.raises(feal.InputError, match="task 1: a brush stroke"):
        run()


def test_each_task_of_a_recording_plays_its_own_span(tmp_path):
    folder = made_up.breaths(tmp_path)
    settings = {"data.label": "none", "data.classes": ["quiet", "loud"], "query.oracle": "human"}
    with pytest.raises(feal.WaitingForLabels):
        made_up.run(folder, tmp_path / "run", settings | {"query.budget": 99})
    starts = {}
    for task in json.loads((tmp_path / "run/sites/Meditron/queue/cycle-1.tasks.json").read_text()):
        clip = soundfile.read("/" + unquote(task["data"]["audio"].partition("?d=")[2]))[0]
        thirds = soundfile.read(task["data"]["path"])[0].reshape(3, 2000)
        (third,) = np.flatnonzero(np.abs(thirds - clip).max(axis=1) < 1e-4)
        starts.setdefault(task["data"]["path"], []).append(third)
    assert [sorted(own) for own in starts.values()] == [[0, 1, 2]] * 5
