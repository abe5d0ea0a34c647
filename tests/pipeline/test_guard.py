"""What the token's guard lets through. The slow suite has the real servers behind it."""

import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route, WebSocketRoute
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from headwater.orchestration.guard import TokenGuard

HOME = "http://127.0.0.1:3000"
BEARER = {"Authorization": "Bearer sesame"}


async def greet(websocket):
    await websocket.accept()
    await websocket.send_text("served")
    await websocket.close()


@pytest.fixture
def browser():
    page = Route("/{path:path}", lambda _: PlainTextResponse("served"), methods=["GET", "POST"])
    app = TokenGuard(Starlette(routes=[page, WebSocketRoute("/ws", greet)]), "sesame", "cookie")
    with TestClient(app, base_url=HOME) as client:
        yield client


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/", {}, 401),
        ("/?token=", {}, 401),
        ("/?token=sésame", {}, 401),
        ("/graphql", {"Authorization": "Bearer sesam"}, 401),
        ("/graphql", {"Cookie": "cookie="}, 401),
        ("/graphql", BEARER, 200),
        ("/graphql", BEARER | {"Origin": HOME}, 200),
        ("/graphql", BEARER | {"Host": "localhost:8000"}, 200),
        ("/graphql", BEARER | {"Host": "localhost.example.com:3000"}, 403),
        ("/graphql", BEARER | {"Origin": "http://127.0.0.1:3001"}, 403),
        ("/graphql", BEARER | {"Origin": "null"}, 403),
        ("/graphql", BEARER | {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}, 403),
        ("/", BEARER | {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("/", BEARER | {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}, 200),
    ],
)
def test_a_request_needs_the_token_and_the_right_host_and_origin(browser, path, headers, status):
    response = browser.get(path, headers=headers)
    assert (response.status_code, response.text == "served") == (status, status == 200)


def test_the_link_becomes_a_cookie_for_both_ports(browser):
    response = browser.get("/runs?token=sesame&page=2")
    assert (str(response.url), response.text) == (f"{HOME}/runs?page=2", "served")
    cookie = response.history[0].headers["set-cookie"].lower()
    assert {"httponly", "samesite=lax"} <= set(cookie.split("; "))
    assert "sesame" not in cookie
    assert browser.post("http://127.0.0.1:5000/api").text == "served"


def test_a_websocket_is_guarded_too(browser):
    def greeting(headers):
        with browser.websocket_connect("ws://127.0.0.1:3000/ws", headers=headers) as websocket:
            return websocket.receive_text()

    assert greeting(BEARER | {"Origin": HOME}) == "served"
    for headers in ({"Origin": HOME}, BEARER | {"Origin": "http://example.com"}):
        with pytest.raises(WebSocketDisconnect):
            greeting(headers)
