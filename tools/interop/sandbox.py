"""An S3 server and a Ray cluster, in namespaces where loopback is all that there is.

Both contact outside addresses by default, Ray even with its statistics off.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tools.interop import loopback
from tools.interop.environments import CACHE, SKIPPED

KEYS = {"AWS_ACCESS_KEY_ID": "interop-access", "AWS_SECRET_ACCESS_KEY": "interop-secret-0123456789"}
_APART = ("--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
_LOG_LINES, _WARNING = 40, re.compile(r"\d\s(W|E|C|WARNING|ERROR|CRITICAL) ")


def enter(home: Path):
    """Runs this program again, and returns only inside. Whatever it starts there ends with it."""
    if loopback.OUTER not in os.environ:
        trial = subprocess.run(["unshare", "-rn", *_APART, "true"], capture_output=True, text=True)
        if trial.returncode:
            print(f"Skipped, as no namespace can be made here: {trial.stderr.strip()}")
            sys.exit(SKIPPED)
    loopback.enter(*_APART)
    home.mkdir(parents=True, exist_ok=True)
    (home / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks three clouds which one it is on
    for command in (["hostname", "localhost"], ["mount", "--bind", home / "resolv.conf", "/etc/resolv.conf"]):
        subprocess.run(command, check=True, timeout=30)
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ.update(
        KEYS,
        HOME=str(home),
        AWS_ENDPOINT_URL="http://127.0.0.1:8333",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    )


class S3Server:
    """SeaweedFS, with one bucket called `lab`."""

    def __init__(self, folder: Path, volumes: int = 30):
        self.folder, self.volumes = folder, volumes
        folder.mkdir()
        credentials = [dict(zip(("accessKey", "secretKey"), KEYS.values(), strict=True))]
        identity = {"name": "lab", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
        self.start()

    def start(self):
        import s3fs

        loopback.require()
        options = (
            "-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=256 "
            f"-volume.max={self.volumes} -s3 -s3.port.iceberg=0 -s3.config=keys.json -dir=."
        )
        weed = CACHE / "fleet/programs/bin/weed"
        with open(self.folder / "log", "a") as log:
            command = [weed, "server", *options.split()]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        deadline_s = time.monotonic() + 180
        while True:
            try:
                client = s3fs.S3FileSystem(skip_instance_cache=True)
                client.makedirs("lab", exist_ok=True)
                return client.pipe_file("lab/ready", os.urandom(4096))
            except Exception:
                if self.process.poll() is not None or time.monotonic() > deadline_s:
                    print((self.folder / "log").read_text()[-2000:])
                    raise
                time.sleep(0.2)

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def counting_requests():
    """Yields a list that grows by the method of each HTTP request that this process makes to S3."""
    from aiobotocore.httpsession import AIOHTTPSession

    send, methods = AIOHTTPSession.send, []
    AIOHTTPSession.send = lambda self, request: methods.append(request.method) or send(self, request)
    try:
        yield methods
    finally:
        AIOHTTPSession.send = send


def _print_ray_logs(folder: Path):
    """What each process wrote as an error, and the warnings among the rest."""
    for file in sorted(folder.glob("*.*")):
        lines = file.read_text(errors="replace").splitlines()
        if lines := [line for line in lines if file.suffix == ".err" or _WARNING.search(line)]:
            print(f"== From Ray's {file.name}", *lines[-_LOG_LINES:], sep="\n", file=sys.stderr)


@contextmanager
def two_ray_nodes():
    """Yields the cluster, and the node that is not its head. Each has one CPU."""
    from ray.cluster_utils import Cluster

    loopback.require()
    os.setsid()  # Ray signals process groups, and ours would otherwise reach outside the namespace
    each = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster()
    # Ray's sockets need a shorter path than a workdir may have.
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        # The head forks a server for each ray:// client. With gRPC's support for forks, that child now and
        # then crashes before it has started its program. The manual gives users the same setting.
        os.environ.update(RAY_TMPDIR=folder, GRPC_ENABLE_FORK_SUPPORT="0")
        try:
            cluster.add_node(**each, include_dashboard=False, ray_client_server_port=10001)
            del os.environ["GRPC_ENABLE_FORK_SUPPORT"]  # our commands run without it
            yield cluster, cluster.add_node(**each)
        except BaseException:
            _print_ray_logs(Path(folder, "ray/session_latest/logs"))
            raise
        finally:
            cluster.shutdown()
