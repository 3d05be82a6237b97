"""The page's server. It listens on loopback, and every address begins with a token."""

import secrets
import socket
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse

from feal.annotation.previews import Preview, PreviewStore
from feal.annotation.status import AnnotationStatus, site_folders
from feal.errors import FealError, InputError
from feal.report import status
from feal.storage import store
from feal.storage.folders import Files, SiteFolder
from feal.web.queue_view import Overview, PostedAnswer, QueueView
from feal.web.runner import Runner

HERE = Path(__file__).parent
PAGE = {
    "": "page.html",
    "page.css": "page.css",
    "page.js": "page.js",
    "stage.js": "stage.js",
    "brush.js": "brush.js",
    "slices.js": "slices.js",
    "curve.js": "curve.js",
}
LARGEST_REQUEST = 16 << 20
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri "
    "'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def serve(folder: Path, site: str | None, port: int, annotator: str, say: Callable[[str], None]) -> None:
    sites, runner = site_folders(folder, site), Runner(folder)
    if not sites:
        raise InputError(f"{folder} holds no site's queue. At a real centre, name its STATE/runs/NAME.")
    if not any(SiteFolder(path).queue.is_dir() for path in sites.values()):
        raise InputError(f'{folder} has no queue. Only a run with query.oracle = "human" asks people.')
    if any(
        now.unanswered - {p.id for p in now.previews.values()}
        for now in map(AnnotationStatus, sites.values())
    ):
        if not runner.able or runner.runs_own_code:
            raise InputError("This queue was written by an earlier feal. Run the study's command once more.")
        say("Preparing the queue's samples.")
        runner.go_on()
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from None
    token, port = secrets.token_urlsafe(24), listener.getsockname()[1]
    say(
        f"Open http://127.0.0.1:{port}/{token}/ and label. Every answer is saved at once. Ctrl-C stops the "
        "page."
    )
    app = application(folder, sites, runner, annotator, token, port)
    uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False, ws="none")).run([listener])


def application(
    folder: Path, sites: Mapping[str, Path], runner: Runner, annotator: str, token: str, port: int
) -> FastAPI:
    app, hosts = FastAPI(openapi_url=None), {f"127.0.0.1:{port}", f"localhost:{port}"}

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        """Other pages in the same browser can reach loopback, by its own name or by one that they control."""
        host, length = request.headers.get("host"), request.headers.get("content-length", "")
        given = request.scope["path"].split("/")[1].encode(errors="replace")
        is_ours = host in hosts and request.headers.get("origin", f"http://{host}") == f"http://{host}"
        if not (is_ours and secrets.compare_digest(given, token.encode())):
            return PlainTextResponse("Use the address that feal annotate printed.", 403)
        if request.method == "POST" and not (length.isdecimal() and int(length) <= LARGEST_REQUEST):
            return PlainTextResponse("That is too large.", 413)
        response = await answer(request)
        response.headers.update(HEADERS)
        return response

    @app.exception_handler(FealError)
    def refuse(request: Request, error: FealError) -> Response:
        return JSONResponse({"detail": str(error)}, 400 if isinstance(error, InputError) else 500)

    app.include_router(_queues(list(sites.values())), prefix=f"/{token}/sites/{{site}}")
    app.include_router(_study(folder, list(sites), runner, annotator), prefix=f"/{token}")
    return app


def _study(folder: Path, sites: list[str], runner: Runner, annotator: str) -> APIRouter:
    router = APIRouter()

    @router.get("/study")
    def study() -> dict[str, Any]:
        activity, now = runner.activity, status.read(folder)
        remains = (now.cycles_done or 0) < (now.cycles_planned or 0)
        return {
            "title": folder.name,
            "sites": sites,
            "annotator": annotator,
            "sentences": now.sentences(),
            "curve": now.chart(),
            "can_run": runner.able and remains,
            "activity": activity,
        }

    @router.post("/run", status_code=202)
    def run() -> None:
        if not runner.able:
            raise InputError("This run cannot be started from the page. Run the study's own command.")
        runner.start()

    @router.get("/")
    @router.get("/{name}")
    def page(name: str = "") -> Response:
        if name not in PAGE:
            return Response(status_code=404)
        kind = {"html": "text/html", "css": "text/css", "js": "text/javascript"}[PAGE[name].partition(".")[2]]
        return FileResponse(HERE / PAGE[name], media_type=kind)

    return router


def _queues(folders: list[Path]) -> APIRouter:
    router = APIRouter()

    def folder_of(site: int) -> Path:
        if not 0 <= site < len(folders):
            raise InputError("There is no such site.")
        return folders[site]

    @router.get("/queue")
    def queue(site: int, annotator: str) -> Overview:
        return QueueView(folder_of(site)).overview(annotator)

    @router.get("/samples/{ticket}")
    def preview(site: int, ticket: str) -> Preview:
        return QueueView(folder_of(site)).preview(ticket)

    @router.post("/samples/{ticket}")
    def answer(site: int, ticket: str, posted: PostedAnswer) -> Overview:
        # An erasure takes this lock too, so an answer is either erased with its sample or refused.
        with store.exclusive(SiteFolder(folder_of(site)).queue, wait=-1):
            QueueView(folder_of(site)).answer(ticket, posted)
        return queue(site, posted.annotator)

    @router.get("/samples/{ticket}/picture")
    def picture(site: int, ticket: str) -> Response:
        return media(site, ticket, SiteFolder(folder_of(site)).picture, "image/png")

    @router.get("/samples/{ticket}/slices/{index}")
    def one_slice(site: int, ticket: str, index: int) -> Response:
        return Response(
            PreviewStore(folder_of(site)).slice(preview(site, ticket), index), media_type="image/png"
        )

    @router.get("/samples/{ticket}/sound")
    def sound(site: int, ticket: str) -> Response:
        return media(site, ticket, SiteFolder(folder_of(site)).clip, "audio/wav")

    def media(site: int, ticket: str, files: Files, kind: str) -> Response:
        file = files(preview(site, ticket).ticket)
        return FileResponse(file, media_type=kind) if file.is_file() else Response(status_code=404)

    @router.get("/samples/{ticket}/mask")
    def mask(site: int, ticket: str, annotator: str) -> Response:
        """What the brush starts from: the annotator's saved mask, or the model's, or nothing."""
        view = QueueView(folder_of(site))
        if (start := view.saved_mask(ticket, annotator)) is None and view.preview(ticket).outline:
            start = PreviewStore(folder_of(site)).outline(view.preview(ticket))
        return Response(b"" if start is None else start.tobytes(), media_type="application/octet-stream")

    return router
