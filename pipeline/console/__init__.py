"""A small site for people who never open a terminal. Each action calls the function that its command calls."""

from collections.abc import Awaitable, Callable

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pipeline.console import access, deciding, downloads, erasing, findings, pages, quality, signing_in, uploading, work
from pipeline.console.access import Need, Refused
from pipeline.console.guard import Guard
from pipeline.console.visit import Visit, problem
from pipeline.errors import HealthpipeError, with_remedy
from pipeline.store.disk.home import Home

MAX_FILES = 30
MAX_FIELDS = 2_100
Handler = Callable[[Visit], Response]

BATCH = "/batch/{source}/{batch}"
ROW = BATCH + "/quarantine/{table}/{row:int}"
FINDINGS = "/source/{source}/findings"
ROUTES: list[tuple[str, str, Handler, Need]] = [
    ("GET", signing_in.ADDRESS, signing_in.form, access.ANYONE),
    ("POST", signing_in.ADDRESS, signing_in.sign_in, access.ANYONE),
    ("POST", "/sign-out", signing_in.sign_out, access.VIEW),
    ("GET", work.ADDRESS, work.progress, access.VIEW),
    ("GET", "/", quality.overview, access.VIEW),
    ("GET", "/source/{source}", quality.page, access.VIEW),
    ("GET", "/source/{source}/batches", pages.batches, access.VIEW),
    ("GET", FINDINGS, findings.page, access.VIEW),
    ("POST", FINDINGS, findings.search, access.DECIDE),
    ("POST", FINDINGS + "/decide", findings.decide_all, access.DECIDE),
    ("POST", "/source/{source}/feedback", downloads.senders_workbook, access.ALL_OF_A_SENDER),
    ("GET", "/upload", uploading.form, access.DELIVER),
    ("POST", "/upload", uploading.upload, access.DELIVER),
    ("GET", "/template/{source}", uploading.guide, access.DELIVER),
    ("GET", "/template/{source}/blank.xlsx", downloads.template, access.DELIVER),
    ("POST", "/programmes/{source}", uploading.add_variant, access.DECIDE_FOR_ALL),
    ("GET", BATCH, pages.batch, access.VIEW),
    ("GET", BATCH + "/files/{file}", downloads.report_file, access.FILE),
    ("POST", BATCH + "/feedback", downloads.feedback, access.OWN_SENDER),
    ("POST", BATCH + "/accept", deciding.accept, access.DECIDE_FOR_ALL),
    ("POST", BATCH + "/undo", deciding.undo, access.DECIDE_FOR_ALL),
    # Searches are posted, so that names stay out of addresses and the browser's history.
    ("GET POST", BATCH + "/quarantine/{table}", pages.quarantine, access.DECIDE),
    ("GET", ROW, pages.row, access.OWN_ROW),
    ("POST", ROW, deciding.release, access.OWN_ROW),
    ("GET", "/reviews", pages.reviews, access.DECIDE_FOR_ALL),
    ("GET", "/reviews/{review}", pages.review, access.DECIDE_FOR_ALL),
    ("POST", "/reviews/{review}", deciding.settle, access.DECIDE_FOR_ALL),
    ("GET", "/decisions", pages.decisions, access.DECIDE),
    ("POST", "/decisions/{decision}/reverse", deciding.reverse, access.OWN_DECISION),
    ("GET POST", "/lookup", pages.lookup, access.DECIDE_FOR_ALL),
    ("POST", "/erase", erasing.erase_person, access.ERASE),
]

CHANGING = (
    uploading.upload,
    deciding.accept,
    deciding.undo,
    deciding.release,
    findings.decide_all,
    deciding.settle,
    deciding.reverse,
    erasing.erase_person,
)


def console_app(home: Home, port: int, token: str, max_upload_bytes: int, public: str = "") -> Starlette:
    door = signing_in.Door(home, f"healthpipe_{port}", token, is_secure=bool(public))
    app = Starlette(
        routes=[Route(path, _endpoint(home, do, need), methods=how.split()) for how, path, do, need in ROUTES],
        middleware=[Middleware(Guard, door=door, port=port, public=public, max_bytes=max_upload_bytes)],
        exception_handlers={HTTPException: _no_such_page},
    )
    app.state.door, app.state.home, app.state.desk = door, home, work.Desk()
    return app


def _endpoint(home: Home, handler: Handler, need: Need) -> Callable[[Request], Awaitable[Response]]:
    def answer(visit: Visit) -> Response:
        try:
            need.check_subject(visit)
            return handler(visit)
        except HealthpipeError as error:
            return refusal(visit.request, error)
        except OSError as error:
            return visit.problem(f"The server cannot use its disk ({error.strerror}). Tell whoever runs it.", 500)

    def refusal(request: Request, error: HealthpipeError) -> Response:
        said = with_remedy(error.what, error.remedy, to_a_steward=True)
        return problem(request, said, 403 if isinstance(error, Refused) else 400)

    async def respond(request: Request) -> Response:
        if not need.is_met_by(request.state.account):
            return refusal(request, Refused())
        visit = Visit(home, request, await request.form(max_files=MAX_FILES, max_fields=MAX_FIELDS))
        if "once" in visit.form and handler in CHANGING:
            desk: work.Desk = request.app.state.desk
            return await run_in_threadpool(desk.take, visit, answer)
        try:
            return await run_in_threadpool(answer, visit)
        finally:
            visit.close_files()

    return respond


def _no_such_page(request: Request, error: Exception) -> Response:
    status = error.status_code if isinstance(error, HTTPException) else 400
    said = "That form could not be read." if status == 400 else "There is no page at this address."
    return problem(request, said, status)
