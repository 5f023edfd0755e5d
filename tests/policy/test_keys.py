"""A key goes only to the server that it is for, and never over a network in the clear."""

import socket

import pytest

from recorder.policy import PolicyError, evaluate
from recorder.policy.server_link import ServerLink
from tests.policy.support import Server

KEY = "RECORDER_POLICY_API_KEY"


@pytest.fixture
def server(monkeypatch):
    """Every address leads to this server."""
    with Server(lambda _: None) as server:
        connect, own = socket.create_connection, ("127.0.0.1", int(server.url.rpartition(":")[2]))
        monkeypatch.setattr(socket, "create_connection", lambda _, *rest: connect(own, *rest))
        yield server


def sent(server, url, name=None):
    with ServerLink(url, name=name):
        return server.headers[-1].get("Authorization")


@pytest.mark.parametrize("url", ["gpu-box.invalid:8000", "ws://127.0.0.1.invalid", "ws://192.0.2.1"])
def test_a_key_is_not_sent_to_another_machine_without_tls(server, monkeypatch, url):
    assert sent(server, url) is None
    monkeypatch.setenv(KEY, "sesame")
    with pytest.raises(PolicyError, match="unencrypted"):
        sent(server, url)
    assert len(server.headers) == 1


@pytest.mark.parametrize("url", ["localhost:8000", "ws://127.0.0.1:8000", "ws://[::1]:8000"])
def test_a_server_on_this_machine_gets_its_own_key_or_else_the_common_one(server, monkeypatch, url):
    monkeypatch.setenv(KEY, "common")
    monkeypatch.setenv(f"{KEY}_PI0_5", "own")
    monkeypatch.setenv(f"{KEY}_OPEN", "")
    assert [sent(server, url, name) for name in (None, "act", "pi0.5", "open")] == [
        "Api-Key common",
        "Api-Key common",
        "Api-Key own",
        None,
    ]


def test_an_evaluation_does_not_send_one_key_to_two_servers(server, monkeypatch):
    monkeypatch.setenv(KEY, "sesame")
    with pytest.raises(PolicyError, match=f"{KEY}_A.*{KEY}_B"):
        evaluate(None, {"a": "localhost:8000", "b": "localhost:8001"}, 1)
    assert not server.headers
