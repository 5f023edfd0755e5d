"""Who may use the console, and where it listens."""

import contextlib
import http.client
import socket
import subprocess
import sys

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from recorder.console import launch

SERVE = """
import socket, sys, pathlib
from recorder.console.server import serve
folder = pathlib.Path(sys.argv[3])
serve(socket.socket(fileno=int(sys.argv[1])), token=sys.argv[2], dataset=folder, runtime_dir=folder)
"""
TOKEN = "sésame & more"
QUERY = "token=s%C3%A9same+%26+more"
PATHS = ["/", "/review", "/static/console.css", "/api/ghost", "/api/review/episodes"]


@contextlib.contextmanager
def console(host, token, folder):
    with launch.listen(host, 0) as listener:
        command = [sys.executable, "-c", SERVE, str(listener.fileno()), token, folder]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield listener.getsockname()[1]
            finally:
                process.kill()


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    with console("127.0.0.1", TOKEN, tmp_path_factory.mktemp("local")) as port:
        yield port


def fetch(port, path="/", method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=40)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        response.read()
        return response


def opens(port, host="127.0.0.1", query="", **headers):
    line = socket.create_connection(("127.0.0.1", port))
    try:
        with connect(f"ws://{host}:{port}/api/live?{query}", sock=line, additional_headers=headers) as live:
            return "No daemon is running" in live.recv(40)
    except InvalidStatus:
        return False


def test_its_own_page_is_served_and_cannot_be_framed(local):
    assert {fetch(local, path).status for path in PATHS} == {401} and not opens(local)
    cookie = fetch(local, f"/?{QUERY}").getheader("set-cookie").partition(";")[0]
    for host in (f"127.0.0.1:{local}", "LOCALHOST:9000", "[::1]:9000"):  # a tunnel changes the port
        response = fetch(local, Host=host, Origin=f"http://{host}", Cookie=cookie)
        assert response.status == 200
        policy = response.getheader("content-security-policy")
        assert "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert opens(local, Origin=f"http://127.0.0.1:{local}", Cookie=cookie)


def test_a_foreign_origin_is_refused(local):
    for origin in ("http://other.invalid", "null", "", "http://127.0.0.1:1"):
        assert {fetch(local, path, Origin=origin).status for path in PATHS} == {403}
        assert fetch(local, "/api/stop-motion", "POST", Origin=origin).status == 403
        assert not opens(local, query=QUERY, Origin=origin)


def test_a_rebound_name_is_refused_though_its_origin_matches(local):
    for name in ("other.invalid", "localhost.other.invalid", "127.0.0.1.other.invalid"):
        host = f"{name}:{local}"
        assert {fetch(local, path, Host=host, Origin=f"http://{host}").status for path in PATHS} == {403}
        assert not opens(local, name, QUERY, Origin=f"http://{host}")


def test_the_token_is_given_once_and_then_kept_in_a_cookie(tmp_path):
    with console("0.0.0.0", TOKEN, tmp_path) as port:
        assert {fetch(port, path).status for path in [*PATHS, "/?token=", "/?token=wrong"]} == {401}
        assert fetch(port, Cookie=f"recorder-{port}=wrong").status == 401
        assert not opens(port)
        welcome = fetch(port, f"/review?{QUERY}")
        assert (welcome.status, welcome.getheader("location")) == (303, "/review")
        cookie, _, flags = welcome.getheader("set-cookie").partition(";")
        assert "HttpOnly" in flags and "SameSite" in flags
        assert fetch(port, Cookie=cookie).status == 200
        assert opens(port, Cookie=cookie)
        assert not opens(port, Cookie=cookie, Origin="http://other.invalid")
        assert fetch(port, Cookie=cookie, Host="other.invalid").status == 403


def test_a_busy_port_is_an_error_only_if_it_was_asked_for(monkeypatch):
    with launch.listen("localhost", 0) as first:
        port = first.getsockname()[1]
        assert launch.url(first, TOKEN) == f"http://127.0.0.1:{port}/?{QUERY}"
        with pytest.raises(launch.ConsoleError, match=f"{port} is in use"):
            launch.listen("127.0.0.1", port)
        monkeypatch.setattr(launch, "DEFAULT_PORT", port)
        with launch.listen("127.0.0.1", None) as second:
            assert second.getsockname()[1] != port
