"""These routes tell how the study stands, start its next cycle, and serve its report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel

from feal import report
from feal.annotation.status import site_folders
from feal.errors import InputError
from feal.report import status
from feal.storage.folders import RunFolder
from feal.web.runner import Activity, Edits, Runner

Offer = Literal["cycle", "refit", "edits"]
REPORT_POLICY = "sandbox allow-scripts; frame-ancestors 'none'"
"""The report's script is inline. In a sandbox it is not of the page's origin, and so cannot answer."""


class Study(BaseModel):
    """How the study stands."""

    sentences: list[str]
    notes: list[str]
    curve: dict[str, object] | None
    offer: Offer | None
    """What a run would do now: go on to the next cycle, fit again, or only take in the experiment file."""
    is_finished: bool
    has_report: bool
    activity: Activity


def router(folder: Path, sites: Mapping[str, Path], runner: Runner) -> APIRouter:
    routes, run = APIRouter(), RunFolder(folder)

    def has_report() -> bool:
        """The report shows samples of every site, so a page that serves only some does not offer it."""
        return run.cycle_file(1).is_file() and sites.keys() >= site_folders(folder).keys()

    @routes.get("/study")
    def study() -> Study:
        activity, now, edits = runner.activity, status.read(folder), runner.edits()
        return Study(
            sentences=now.sentences(),
            notes=edits.notes,
            curve=now.chart(),
            offer=_offer(now, edits) if runner.can_resume else None,
            is_finished=now.cycles_planned is not None and now.cycles_done == now.cycles_planned,
            has_report=has_report(),
            activity=activity,
        )

    @routes.get("/activity")
    def activity() -> Activity:
        return runner.activity

    @routes.post("/run", status_code=202)
    def start() -> None:
        if not runner.can_resume:
            raise InputError("This run cannot be started from the page. Run the study's own command.")
        runner.start()

    @routes.get("/report")
    def latest_report() -> Response:
        if not has_report():
            return Response(status_code=404)
        # A command that stops to wait for labels writes no report.
        if not run.report.is_file() or run.report.stat().st_mtime < max(map(_time, run.cycle_file)):
            report.write(folder)
        return FileResponse(run.report, headers={"Content-Security-Policy": REPORT_POLICY})

    return routes


def _offer(now: status.Status, edits: Edits) -> Offer | None:
    if not any(site.unanswered for site in now.sites.values()):
        if (now.cycles_done or 0) < (now.cycles_planned or 0) + edits.added_cycles:
            return "cycle"
        if now.can_refit:
            return "refit"
    return "edits" if edits.are_pending else None


def _time(file: Path) -> float:
    return file.stat().st_mtime
