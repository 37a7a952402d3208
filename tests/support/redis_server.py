"""Redis servers on loopback, started and stopped by the tests."""

import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import redis

REDIS_SERVER = shutil.which("redis-server")
needs_real_redis = pytest.mark.skipif(
    not REDIS_SERVER, reason="needs redis-server on PATH; fakeredis cannot show this"
)

FAKE_SERVER = """
import sys, fakeredis
fakeredis.TcpFakeServer.request_queue_size = 128
fakeredis.TcpFakeServer(("127.0.0.1", int(sys.argv[1]))).serve_forever()
"""


def describe_redis():
    if REDIS_SERVER:
        return f"Redis tests use a real server: {REDIS_SERVER}"
    return "Redis tests use fakeredis, as redis-server is not on PATH; those that need a real server skip."


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RedisServer:
    """A private server. Each argument is a line of redis.conf; `durable` keeps its data through a kill."""

    def __init__(self, *config, durable=False, sentinel=False):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.folder = Path(tempfile.mkdtemp(prefix="redis-"))
        lines = [f"port {self.port}", "bind 127.0.0.1", 'save ""']
        lines += ["appendonly yes", "appendfsync always"] if durable else []
        lines += [line.replace("{port}", str(self.port)) for line in config]
        (self.folder / "redis.conf").write_text("\n".join(lines))
        self._command = [REDIS_SERVER, "redis.conf", *(["--sentinel"] if sentinel else [])]
        if not REDIS_SERVER:
            self._command = [sys.executable, "-c", FAKE_SERVER, str(self.port)]

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self._command, cwd=self.folder, stdout=log, stderr=log)
        deadline = time.monotonic() + 60
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Redis did not start:\n{(self.folder / 'log').read_text()}")
            time.sleep(0.01)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def client(self, **options):
        return redis.Redis.from_url(self.url, **options)

    def _is_ready(self):
        """Any answer but LOADING will do: a server may want a password, or hang up for want of TLS."""
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as probe:
                probe.sendall(b"*1\r\n$4\r\nPING\r\n")
                return not probe.recv(64).startswith(b"-LOADING")
        except OSError as error:
            return isinstance(error, ConnectionResetError)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()
        shutil.rmtree(self.folder)


@contextmanager
def running_redis():
    with RedisServer() as server:
        yield server.url
