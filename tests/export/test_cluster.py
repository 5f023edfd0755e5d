"""Which addresses reach Ray. `make interop` has the real one."""

import socket
import sys
from unittest.mock import Mock

import pytest

from recorder.work import cluster
from recorder.work.jobs import WorkersFailed


@pytest.fixture
def ray(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", ray := Mock(is_initialized=lambda: False))
    monkeypatch.setattr(cluster, "_PROCESSES", tmp_path)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    return ray


@pytest.fixture
def head():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_a_workstation_is_told_at_once_which_address_to_give(ray, head, monkeypatch):
    for address, better in ((head, "ray://127.0.0.1:10001"), ("auto", "ray://HOST:10001")):
        with pytest.raises(WorkersFailed, match=better):
            cluster.Cluster(address)
    assert not ray.init.called
    monkeypatch.setenv("RAY_ADDRESS", f"ray://{head}")
    cluster.Cluster("auto")
    assert ray.init.call_args.args == (f"ray://{head}",)


def test_a_node_joins_by_its_heads_address(ray, head, tmp_path):
    (tmp_path / "7").mkdir()
    (tmp_path / "7/comm").write_text("raylet\n")
    cluster.Cluster(head)
    assert ray.init.call_args.args == (head,)


def test_a_head_whose_fork_crashed_is_not_taken_for_a_missing_cluster(ray, head):
    ray.init.side_effect = ConnectionAbortedError(  # the end of what Ray 2.61 raises
        "RuntimeError: Starting Ray client server failed. See ray_client_server_23004.err for detailed logs."
    )
    with pytest.raises(WorkersFailed, match="GRPC_ENABLE_FORK_SUPPORT=0"):
        cluster.Cluster(f"ray://{head}")
    ray.init.side_effect = ConnectionError("ray client connection timeout")
    with pytest.raises(WorkersFailed, match=r"connection timeout.*ray start"):
        cluster.Cluster(f"ray://{head}")
