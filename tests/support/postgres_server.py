"""PostgreSQL servers and PgBouncers on loopback, started and stopped by the tests."""

import atexit
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from functools import cache
from glob import glob
from hashlib import sha256
from pathlib import Path

import psycopg
import pytest

from tests.support.redis_groups import wait_until
from tests.support.redis_server import free_port

# Debian keeps these programs off PATH.
_PATH = os.pathsep.join([*os.get_exec_path(), *glob("/usr/lib/postgresql/*/bin"), "/usr/sbin"])
POSTGRES = shutil.which("postgres", path=_PATH)
PGBOUNCER = shutil.which("pgbouncer", path=_PATH)
NO_POSTGRES = "needs PostgreSQL's server, `postgres`"
needs_postgres = pytest.mark.skipif(not POSTGRES, reason=NO_POSTGRES)
needs_pgbouncer = pytest.mark.skipif(not (POSTGRES and PGBOUNCER), reason="needs PostgreSQL and pgbouncer")

# Neither program runs as root.
_NOBODY = pwd.getpwnam("nobody")
_AS_OWNER = {"user": _NOBODY.pw_uid, "group": _NOBODY.pw_gid, "extra_groups": []} if os.getuid() == 0 else {}


def describe_postgres():
    return (
        f"PostgreSQL tests use {POSTGRES}" if POSTGRES else "PostgreSQL is not installed, so its tests skip."
    )


def stored_rows(url, namespace):
    """All that a query can read of a namespace."""
    space = uuid.UUID(bytes=sha256(namespace.encode()).digest()[:16])
    with psycopg.connect(url) as client:
        tables = client.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'tealtiger'").fetchall()
        query = "SELECT * FROM tealtiger.{} WHERE namespace = %s"
        return repr([client.execute(query.format(table), [space]).fetchall() for (table,) in tables]).encode()


def _new_folder():
    folder = Path(tempfile.mkdtemp(prefix="postgres-"))
    if _AS_OWNER:
        os.chown(folder, _NOBODY.pw_uid, _NOBODY.pw_gid)
    return folder


def _run(*command):
    subprocess.run(command, cwd="/", check=True, stdout=subprocess.DEVNULL, **_AS_OWNER)


@cache
def _blank_data():
    """Copying a data folder is quicker than making one."""
    folder = _new_folder()
    atexit.register(shutil.rmtree, folder)
    options = ["--no-sync", "--auth=trust", "--username=postgres", "--locale=C", "-EUTF8", "--wal-segsize=1"]
    _run(Path(POSTGRES).resolve().with_name("initdb"), *options, folder / "data")
    return folder / "data"


class _Server:
    def __init__(self):
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self.folder = _new_folder()

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                self._command, cwd=self.folder, stdout=log, stderr=log, **_AS_OWNER
            )
        deadline = time.monotonic() + 60
        while psycopg.pq.PGconn.ping(self.url.encode()) != psycopg.pq.Ping.OK:
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"{self._command[0]} did not start:\n{(self.folder / 'log').read_text()}")
            time.sleep(0.01)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()
        shutil.rmtree(self.folder)


class PostgresServer(_Server):
    """A private server. Each argument is a line of postgresql.conf.

    Its data outlasts `kill` either way. `durable` turns fsync on, as in production.
    The role `postgres` needs no password, and every other role does.
    `max_file_bytes` stands for a full disk: no table grows past it, while the WAL's 1 MB files fit.
    """

    def __init__(self, *config, durable=False, max_file_bytes=None):
        super().__init__()
        self.data = self.folder / "data"
        _run("cp", "-a", _blank_data(), self.data)
        lines = [f"port = {self.port}", "listen_addresses = '127.0.0.1'", "shared_buffers = 32MB"]
        lines += [f"unix_socket_directories = '{self.folder}'", f"fsync = {durable}", "max_wal_size = 256MB"]
        lines += ["dynamic_shared_memory_type = mmap", *config]
        (self.data / "postgresql.conf").write_text("\n".join(lines) + "\n")
        rules = ["local all all trust", "host all postgres all trust", "host all all all scram-sha-256"]
        (self.data / "pg_hba.conf").write_text("\n".join(rules) + "\n")
        limit = ["prlimit", f"--fsize={max_file_bytes}"] if max_file_bytes else []
        self._command = [*limit, POSTGRES, "-D", self.data]

    def kill(self):
        """A crash: every process ends at once, and the next start replays the WAL."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            self.resume()
            self.process.wait()

    def pause(self):
        self._signal_all(signal.SIGSTOP)

    def resume(self):
        self._signal_all(signal.SIGCONT)

    def _signal_all(self, number):
        """Each connection is a child process, in a process group of its own."""
        self.process.send_signal(number)
        children = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True).stdout
        for child in children.split():
            with suppress(ProcessLookupError):
                os.kill(int(child), number)

    def client(self, url=None):
        return psycopg.connect(url or self.url, autocommit=True)

    def set(self, name, value):
        """Change a setting for every session."""
        with self.client() as client:
            client.execute(f"ALTER SYSTEM SET {name} = {value}")
            client.execute("SELECT pg_reload_conf()")
            wait_until(lambda: client.execute(f"SHOW {name}").fetchone() == (value,))

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{uuid.uuid4().hex}"
        with self.client() as client:
            client.execute(f"CREATE DATABASE {name}")
        return f"{self.url.rpartition('/')[0]}/{name}"


class PgBouncer(_Server):
    """A pooler in transaction mode, which gives each transaction the next of three server connections."""

    def __init__(self, server):
        super().__init__()
        lines = ["[databases]", f"* = host=127.0.0.1 port={server.port} user=postgres", "[pgbouncer]"]
        lines += ["listen_addr = 127.0.0.1", f"listen_port = {self.port}", "unix_socket_dir ="]
        lines += ["auth_type = any", "pool_mode = transaction", "default_pool_size = 3"]
        lines += ["server_round_robin = 1"]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        self._command = [PGBOUNCER, "pgbouncer.ini"]
