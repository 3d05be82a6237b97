"""Exports are built here in the forms that Label Studio's documentation and converter give."""

import csv
import json
from xml.etree import ElementTree

import pytest
from faults import study

from feal.annotation import label_studio
from feal.schema import Schema

STAMPS = {"annotator": 1, "annotation_id": 7, "created_at": "2024-01-01T10:00:00Z", "lead_time": 3.5}


def annotation(reader, label):
    """None is the Skip button."""
    choice = {"from_name": "label", "to_name": "shown", "type": "choices", "value": {"choices": [label]}}
    return {"id": 7, "completed_by": reader, "result": [choice] if label else [], "was_cancelled": not label}


def export_json(folder, tasks, labels):
    exported = [
        {
            "id": number,
            "annotations": [annotation(*said) for said in enumerate(given, 1)],
            "predictions": [],
            **task,
        }
        for number, (task, given) in enumerate(zip(tasks, labels, strict=True), 1)
    ]
    (folder / "project-1.json").write_text(json.dumps(exported))


def flat(tasks, labels):
    return [
        {**task["data"], "id": number, "label": label or "skip", **STAMPS, "annotator": reader}
        for number, (task, given) in enumerate(zip(tasks, labels, strict=True), 1)
        for reader, label in enumerate(given, 1)
    ]


def export_json_min(folder, tasks, labels):
    (folder / "project-1.json").write_text(json.dumps(flat(tasks, labels)))


def export_csv(folder, tasks, labels):
    rows = [dict(sorted(row.items())) for row in flat(tasks, labels)]
    study.write(folder / "project-1.csv", rows, quoting=csv.QUOTE_NONNUMERIC)


@pytest.fixture
def tasks(clinic):
    return json.loads(clinic.queue().with_suffix(".tasks.json").read_text())


@pytest.mark.parametrize("export", [export_json, export_json_min, export_csv])
def test_an_export_labels_skips_and_leaves_open(export, clinic, tasks):
    samples = [task["data"]["sample"] for task in tasks]
    assert samples == [row["id"] for row in study.read(clinic.queue())]
    first, second, third = (clinic.truth[sample] for sample in samples[:3])
    export(clinic.queue().parent, tasks, [[first], [second, second], [third], [None], []])
    assert clinic.run() == 3
    assert "1 to answer" in clinic.said
    assert clinic.labels() == dict(zip(samples, (first, second, third), strict=False))


@pytest.mark.parametrize("export", [export_json, export_json_min, export_csv])
def test_annotators_who_disagree_go_to_the_review_list(export, clinic, tasks):
    export(clinic.queue().parent, tasks, [["naevus", "melanoma"], ["naevus"], [], [], []])
    assert clinic.run() == 3
    (listed,) = study.read(clinic.queue().with_name("review.csv"))
    assert "naevus" in listed["readings"]
    assert "melanoma" in listed["readings"]
    assert clinic.labels() == {tasks[1]["data"]["sample"]: "naevus"}


def test_the_skip_button_gives_way_to_a_label(clinic, tasks):
    export_json(clinic.queue().parent, tasks, [[None, "naevus"], [], [], [], []])
    assert clinic.run() == 3
    assert clinic.labels() == {tasks[0]["data"]["sample"]: "naevus"}


def test_a_tasks_number_is_never_taken_for_a_samples_id(clinic):
    asked = study.read(clinic.queue())[0]["id"]
    study.write(clinic.queue().with_name("other.csv"), [{"id": int(asked), "label": "naevus", **STAMPS}])
    assert clinic.run() == 2
    assert clinic.labels() == {}


def test_drawings_are_refused_where_a_choice_is_asked_for(clinic, tasks):
    brush = {"from_name": "label", "value": {"format": "rle", "rle": [0, 1], "brushlabels": ["lesion"]}}
    exported = [tasks[0] | {"annotations": [{"result": [brush]}]}]
    clinic.queue().with_name("project-1.json").write_text(json.dumps(exported))
    assert clinic.run() == 2
    assert "where this study asks for a choice" in clinic.said


@pytest.mark.parametrize(
    ("path", "tag", "shown"),
    [
        ("/scans/a b#é.PNG", "Image", "/data/local-files/?d=scans/a%20b%23%C3%A9.PNG"),
        ("/beats/1.wav", "Audio", "/data/local-files/?d=beats/1.wav"),
        (None, "Text", "007"),
    ],
)
def test_the_configuration_shows_a_field_of_the_task_and_offers_every_class(path, tag, shown):
    schema = Schema(task="classification", modality="table", shape=(1,), classes=['<b a="1">', "R&D"])
    display, control = ElementTree.fromstring(
        label_studio.configuration(schema, label_studio.medium(path), "skip")
    )
    data = label_studio.task("007", "bcd", path, 0.5)["data"]
    assert (display.tag, data[display.get("value").removeprefix("$")]) == (tag, shown)
    assert control.get("toName") == display.get("name")
    assert control.get("name") not in data
    assert [choice.get("value") for choice in control] == [*schema.classes, "skip"]
