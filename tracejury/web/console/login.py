"""Console login and logout. The password is any token with the scope `read`."""

import re
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from tracejury.web.access import LOGIN_COOKIE, LOGIN_SECONDS, Denied, make_cookie, read_cookie
from tracejury.web.console.render import render
from tracejury.web.parameters import Running

router = APIRouter()
_LONGEST_FORM = 10_000
_PATH_ON_THIS_SITE = re.compile(r"/([\w?][!-~]*)?")


@router.get("/login")
def form(request: Request, running: Running, then: str = "/") -> Response:
    if not running.config.access.tokens:
        return RedirectResponse("/", 303)
    return render(request, "login", then=then, problem="")


@router.post("/login")
async def log_in(request: Request, running: Running) -> Response:
    given = await _read_form(request)
    then = given.get("then", "/")
    response = RedirectResponse(then if _PATH_ON_THIS_SITE.fullmatch(then) else "/", 303)
    if running.config.access.tokens:
        try:
            cookie = make_cookie(running.config.access, given.get("token", "").strip(), running.clock())
        except Denied as denied:
            problem = "That is not a token of this service." if denied.status == 401 else "That token may not read."
            return render(request, "login", status=denied.status, then=then, problem=problem)
        # SameSite=Lax, so that a link in an alert arrives logged in. The guard rejects cross-site posts.
        response.set_cookie(
            LOGIN_COOKIE, cookie, LOGIN_SECONDS, httponly=True, samesite="lax", secure=running.url.startswith("https")
        )
    return response


@router.post("/logout")
def log_out(request: Request, running: Running) -> Response:
    if login := read_cookie(running.config.access, request.cookies.get(LOGIN_COOKIE, ""), running.clock()):
        running.log_out(login.id, login.expiry)
    response = RedirectResponse("/login", 303)
    response.delete_cookie(LOGIN_COOKIE)
    return response


async def _read_form(request: Request) -> dict[str, str]:
    if not 0 < int(request.headers.get("content-length", 0)) <= _LONGEST_FORM:
        return {}
    body = await request.body()
    return dict(parse_qsl(body.decode(errors="replace")))
