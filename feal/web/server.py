"""The page's server listens on loopback, and every address begins with a token."""

import secrets
import socket
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse

from feal.annotation.previews import Preview
from feal.annotation.status import AnnotationStatus, site_folders
from feal.errors import FealError, InputError
from feal.report import status
from feal.storage.folders import SiteFolder
from feal.web.queue_view import Overview, PostedAnswer, QueueView
from feal.web.runner import Runner

MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
PAGE = {file.name: file for file in Path(__file__).parent.iterdir() if file.suffix in MEDIA_TYPES}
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
        if not runner.can_resume or runner.has_plugins:
            raise InputError("This queue was written by an earlier feal. Run the study's command once more.")
        say("Preparing the queue's samples.")
        runner.resume()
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
            "can_run": runner.can_resume and remains,
            "activity": activity,
        }

    @router.post("/run", status_code=202)
    def run() -> None:
        if not runner.can_resume:
            raise InputError("This run cannot be started from the page. Run the study's own command.")
        runner.start()

    @router.get("/")
    @router.get("/{name}")
    def page(name: str = "page.html") -> Response:
        if name not in PAGE:
            return Response(status_code=404)
        return FileResponse(PAGE[name], media_type=MEDIA_TYPES[PAGE[name].suffix])

    return router


def _queues(folders: list[Path]) -> APIRouter:
    router = APIRouter()

    def view_of(site: int) -> QueueView:
        if not 0 <= site < len(folders):
            raise InputError("There is no such site.")
        return QueueView(folders[site])

    View = Annotated[QueueView, Depends(view_of)]

    @router.get("/queue")
    def queue(view: View, annotator: str) -> Overview:
        return view.overview(annotator)

    @router.get("/samples/{ticket}")
    def preview(view: View, ticket: str) -> Preview:
        return view.preview(ticket)

    @router.post("/samples/{ticket}")
    def answer(site: int, ticket: str, posted: PostedAnswer) -> Overview:
        view_of(site).answer(ticket, posted)
        return view_of(site).overview(posted.annotator)

    @router.get("/samples/{ticket}/picture")
    def picture(view: View, ticket: str) -> Response:
        return _file(view.folder.picture(view.preview(ticket).ticket), "image/png")

    @router.get("/samples/{ticket}/slices/{index}")
    def one_slice(view: View, ticket: str, index: int) -> Response:
        return Response(view.previews.slice(view.preview(ticket), index), media_type="image/png")

    @router.get("/samples/{ticket}/sound")
    def sound(view: View, ticket: str) -> Response:
        return _file(view.folder.clip(view.preview(ticket).ticket), "audio/wav")

    @router.get("/samples/{ticket}/mask")
    def mask(view: View, ticket: str, annotator: str) -> Response:
        start = view.first_mask(ticket, annotator)
        return Response(b"" if start is None else start.tobytes(), media_type="application/octet-stream")

    return router


def _file(path: Path, media_type: str) -> Response:
    return FileResponse(path, media_type=media_type) if path.is_file() else Response(status_code=404)
