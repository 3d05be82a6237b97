"""The page's server listens on loopback, and every address begins with a token."""

import itertools
import secrets
import socket
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse

from feal.annotation.labelling import Labelling
from feal.annotation.status import AnnotationStatus, site_folders
from feal.errors import FealError, InputError
from feal.progress import Lines
from feal.storage.folders import RunFolder, SiteFolder
from feal.web import queue_view, study_view
from feal.web.runner import Runner

STATIC = Path(__file__).parent / "static"
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
"""These are given here, since some systems call a script plain text, and browsers then refuse it."""
PAGE = {file.relative_to(STATIC).as_posix(): file for file in STATIC.rglob("*") if file.suffix in MEDIA_TYPES}
LARGEST_REQUEST = 64 << 20
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'; "
    "base-uri 'none'",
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
    if any(AnnotationStatus(path).lacks_previews for path in sites.values()):
        if not runner.can_resume or (experiment := RunFolder(folder).run().experiment).plugins():
            raise InputError("This queue was written by an earlier feal. Run the study's command once more.")
        say("Preparing the queue's samples.")
        runner.resume(experiment, Lines(say))
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from None
    token, port = secrets.token_urlsafe(24), listener.getsockname()[1]
    app = application(folder, sites, runner, annotator, token, port)
    say(
        f"Open http://127.0.0.1:{port}/{token}/ and label. Every answer is saved at once. Ctrl-C stops the "
        "page."
    )
    uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False, ws="none")).run([listener])


def application(
    folder: Path, sites: Mapping[str, Path], runner: Runner, annotator: str, token: str, port: int
) -> FastAPI:
    app, hosts = FastAPI(openapi_url=None), {f"127.0.0.1:{port}", f"localhost:{port}"}
    visits = itertools.count()

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        """Other pages in the same browser can reach loopback, by its own name or by one that they control."""
        host, length = request.headers.get("host"), request.headers.get("content-length", "")
        given = request.scope["path"].split("/")[1].encode(errors="replace")
        is_ours = host in hosts and request.headers.get("origin", f"http://{host}") == f"http://{host}"
        if not (is_ours and secrets.compare_digest(given, token.encode())):
            return PlainTextResponse("Use the address that feal annotate printed.", 403)
        if request.method == "POST" and not (length.isdecimal() and int(length) <= LARGEST_REQUEST):
            return JSONResponse({"detail": "That is too large to save."}, 413)
        response = await answer(request)
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    @app.exception_handler(FealError)
    def refuse(request: Request, error: FealError) -> Response:
        return JSONResponse({"detail": str(error)}, 400 if isinstance(error, InputError) else 500)

    @app.post(f"/{token}/visits")
    def visit() -> dict[str, object]:
        """Only the first visitor can be taken for the person who started the page."""
        return {"title": folder.name, "sites": [*sites], "annotator": annotator, "is_first": not next(visits)}

    app.state.sites = [Labelling(path) for path in sites.values()]
    app.include_router(queue_view.router, prefix=f"/{token}")
    app.include_router(study_view.router(folder, sites, runner), prefix=f"/{token}")

    @app.get(f"/{token}/{{name:path}}")
    def static(name: str) -> Response:
        file = PAGE.get(name or "index.html")
        return FileResponse(file, media_type=MEDIA_TYPES[file.suffix]) if file else Response(status_code=404)

    return app
