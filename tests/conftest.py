import gc
import os
import signal
import sys
import uuid

import pytest
from hypothesis import HealthCheck, settings

from tests.support.model_server import ModelServer
from tests.support.postgres_server import NO_POSTGRES, POSTGRES, PostgresServer, describe_postgres
from tests.support.redis_server import describe_redis, running_redis

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure():
    """A shell's background job ignores SIGINT, and so would the processes that tests send Ctrl-C to."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Or every full collection would walk all that AG2 and the SDKs have imported."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], 1 << 30)  # `pytest_runtest_logfinish` does the full ones.


def pytest_runtest_logfinish():
    """A full collection can take seconds on a busy machine. Within a test, that would let a lease run out."""
    if gc.get_count()[2] > 100:
        gc.collect()


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(describe_redis())
    terminalreporter.write_line(describe_postgres())


@pytest.fixture(scope="session", autouse=True)
def state_home(tmp_path_factory):
    """Also for fixtures that outlive a test: nothing is written to the developer's state folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEALTIGER_STATE_DIR", str(folder := tmp_path_factory.mktemp("state")))
        yield folder


@pytest.fixture(autouse=True)
def own_settings(monkeypatch, tmp_path, state_home):
    """No test sees the developer's configuration or another test's data."""
    for name in os.environ:
        if name.startswith("TEALTIGER_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TEALTIGER_NAMESPACE", namespace := uuid.uuid4().hex)
    for name in ("TEALTIGER_STATE_DIR", "XDG_STATE_HOME"):  # The second is for a test that unsets the first.
        monkeypatch.setenv(name, str(state_home / namespace))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def finalisers_errors():
    """Hands them to pytest after the test, since its hook fails the test if it finds the stack nearly full.

    That happens by chance, when garbage is collected while a parser is deep in nested input.
    """
    report, errors = sys.unraisablehook, []
    sys.unraisablehook = errors.append
    yield
    sys.unraisablehook = report
    for error in errors:
        report(error)


@pytest.fixture(scope="session")
def redis_url():
    with running_redis() as url:
        yield url


@pytest.fixture(scope="session")
def postgres():
    """The server that the tests of one process share. A test that breaks a server starts its own."""
    if not POSTGRES:
        pytest.skip(NO_POSTGRES)
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_url(postgres):
    return postgres.url


def url_for(request, tmp_path):
    if request.param in ("redis", "postgres"):
        return request.getfixturevalue(f"{request.param}_url")
    return "memory://" if request.param == "memory" else f"sqlite:///{tmp_path}/store.db"


@pytest.fixture(params=["memory", "sqlite", "redis", "postgres"])
def store_url(request, tmp_path):
    return url_for(request, tmp_path)


@pytest.fixture(params=["sqlite", "redis", "postgres"])
def shared_url(request, tmp_path):
    return url_for(request, tmp_path)


@pytest.fixture(scope="session")
def model_server():
    with ModelServer() as server:
        yield server
        server.shutdown()
