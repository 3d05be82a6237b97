"""The server of `feal annotate`, without a browser."""

import re

import httpx
import made_up
import pandas as pd
import pytest
from faults import study

from feal.annotation.labelling import Labelling
from web.driving import begin


@pytest.fixture
def client():
    with httpx.Client(trust_env=False, params={"reader": "a"}, timeout=None) as made:
        yield made


@pytest.fixture
def run(tmp_path):
    rows = pd.read_csv(made_up.pictures(tmp_path, count=24))
    rows.assign(label=rows.label.where(rows.split == "test")).to_csv(tmp_path / "open.csv", index=False)
    return begin(tmp_path / "open.csv", tmp_path / "run", {})


def tickets(run, site):
    return [row["ticket"] for row in study.read(run.site(site) / "queue/cycle-1.csv")]


def test_the_server_answers_its_own_page_about_queued_samples_only(run, serve, client):
    address, ours, other = serve(run.path, "--site", "s0"), tickets(run, "s0")[0], tickets(run, "s1")[0]
    sample, reply = f"{address}sites/0/samples/{ours}", {"label": "red"}
    assert client.get(f"{sample}/picture").headers["content-type"].startswith("image/")
    for refused in (
        client.get(re.sub(r"/[^/]+/$", "/guess/", address)),
        client.get(sample, headers={"Host": "elsewhere.example"}),
        client.post(f"{sample}/answer", json=reply, headers={"Origin": "http://elsewhere.example"}),
    ):
        assert refused.status_code == 403
    for refused in (
        client.get(f"{address}sites/0/samples/{other}/picture"),
        client.get(f"{address}sites/1/samples/{other}"),
        client.get(f"{address}..%2Fserver.py"),
        client.post(f"{sample}/answer", json={"label": "blue"}),
        client.post(f"{sample}/answer", json={"mask": [[0, 256]]}),
        client.post(f"{sample}/draft", json={"mask": [[0, 255]]}),
        client.post(f"{sample}/answer", json=reply, params={"reader": " "}),
    ):
        assert refused.is_client_error
    assert client.get(f"{address}sites/0/queue").json()["counts"]["open"] == 3

    Labelling(run.site("s0")).answer(ours, "first", "red")
    for blind in (
        client.get(f"{sample}/sheet"),
        client.post(f"{address}sites/0/next", params={"mode": "second"}),
    ):
        assert ours in blind.text
        assert '"red"' not in blind.text


@pytest.mark.slow
def test_the_report_is_written_when_asked_for_and_only_where_all_sites_are_served(run, serve, client):
    address = serve(run.path)
    assert client.get(f"{address}report").status_code == 404
    for site in "s0", "s1":
        for ticket in tickets(run, site):
            Labelling(run.site(site)).answer(ticket, "a", "red")
    begin(run.run().experiment.data.source, run.path, {})
    assert not run.report.exists()
    report = client.get(f"{address}report")
    assert report.content == run.report.read_bytes()
    assert report.headers["content-security-policy"].startswith("sandbox allow-scripts;")
    one_site = serve(run.path, "--site", "s0")
    assert not client.get(f"{one_site}study").json()["has_report"]
    assert client.get(f"{one_site}report").status_code == 404
