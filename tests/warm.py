"""Runs `python -m recorder` as a fork of a process that has already imported it.

Importing is most of what a command or a daemon's start costs, and the tests start several hundred. Each is
still a process of its own, with its own environment, folder, signals and exit code.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_EMULATORS = _ROOT / "tools/emulators/site"
_PACKAGES = ("archive", "cli", "client", "curate", "daemon", "export", "foreign", "policy", "setup", "store")
_LIBRARIES = ("aiohttp", "av", "cv2", "pyarrow.parquet", "scipy.spatial", "typer.rich_utils", "zarr")
_MAX_REQUEST_BYTES = 1 << 18
_FIRST_ENV = dict(os.environ)
_starting = threading.Lock()
is_wanted = False  # only by the tests: a benchmark must start what a user starts


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(("PYTHON", "LD_"))}


def suits(env):
    """A fork cannot follow what an interpreter reads as it starts, except the way to our emulators."""
    usual = _read_at_start(_FIRST_ENV)
    return is_wanted and _read_at_start(env) in (usual, usual | {"PYTHONPATH": str(_EMULATORS)})


@functools.cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(theirs.fileno())],
            cwd=_ROOT,
            env={"OPENBLAS_NUM_THREADS": "1"} | _FIRST_ENV,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
        )
    atexit.register(lambda: (ours.close(), process.wait()))
    return ours


class Process:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, *, env, cwd=None, stdin=0, stdout=1, stderr=2):
        self.args, self.returncode = list(map(str, arguments)), None
        umask = int(Path("/proc/self/status").read_text().partition("Umask:")[2].split()[0], 8)
        request = json.dumps([self.args, env, os.path.abspath(cwd or "."), umask], default=str).encode()
        self._news, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, _starting:
            socket.send_fds(_server(), [request], [stdin, stdout, stderr, theirs.fileno()])
        self.pid = int(self._news.recv(32))

    def _has_ended(self, timeout_s):
        if self.returncode is None:
            news = select.poll()
            news.register(self._news, select.POLLIN)
            if news.poll(None if timeout_s is None else timeout_s * 1000):
                self.returncode = int(self._news.recv(32, socket.MSG_PEEK))  # another thread may ask too
        return self.returncode is not None

    def poll(self):
        return self.returncode if self._has_ended(0) else None

    def wait(self, timeout=None):
        if not self._has_ended(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __del__(self):
        self._news.close()


def run(arguments, *, env, timeout, cwd=None, input="", check=False):
    """As `subprocess.run`, with the output captured as text."""
    with contextlib.ExitStack() as stack:
        stdin, stdout, stderr = (stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3))
        stdin.write(input), stdin.seek(0)
        files = {"stdin": stdin.fileno(), "stdout": stdout.fileno(), "stderr": stderr.fileno()}
        process = Process(arguments, env=env, cwd=cwd, **files)
        stack.callback(process.kill)
        code = process.wait(timeout)
        stdout.seek(0), stderr.seek(0)
        done = subprocess.CompletedProcess(process.args, code, stdout.read(), stderr.read())
    if check:
        done.check_returncode()
    return done


def _import_all():
    for package in (importlib.import_module(f"recorder.{name}") for name in _PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for name in _LIBRARIES:
        importlib.import_module(name)


def _fork_on_request(requests):
    """Returns only in a fork, with its request. Its parent stays to report its id and its exit code."""
    while True:
        request, descriptors, *_ = socket.recv_fds(requests, _MAX_REQUEST_BYTES, 4)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not request:
            os._exit(0)
        if os.fork() == 0:
            break
        for descriptor in descriptors:
            os.close(descriptor)
    requests.close()
    *standard, news = descriptors
    if pid := os.fork():
        try:
            os.write(news, b"%d" % pid)
            os.write(news, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    for number, descriptor in enumerate(standard):
        os.dup2(descriptor, number)
    for descriptor in descriptors:
        os.close(descriptor)
    return json.loads(request)


def _leave(codes):
    """The last thing at exit. Taking every module apart would cost more than most commands do."""
    if codes:
        sys.stdout.flush(), sys.stderr.flush()
        os._exit(codes[0])


def main():
    atexit.register(_leave, codes := [])
    gc.disable()
    _import_all()
    gc.freeze()
    gc.enable()
    arguments, env, cwd, umask = _fork_on_request(socket.socket(fileno=int(sys.argv[1])))
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    os.umask(umask)
    sys.path[0], sys.argv[1:] = cwd, arguments
    if env.get("PYTHONPATH") == str(_EMULATORS):
        sys.path.insert(1, str(_EMULATORS))
        sys.modules.pop("sitecustomize", None)  # a distribution may have its own
        importlib.import_module("sitecustomize")
    try:
        runpy.run_module("recorder", run_name="__main__")
    except SystemExit as error:
        codes += [error.code] * isinstance(error.code, int)
        raise


if __name__ == "__main__":
    main()
