import traceback
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ag2_tealtiger import TealTigerGuard
from tealtiger.settings import Settings, load_settings
from tealtiger.storage import Batch, open_backend


def test_an_argument_beats_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    (tmp_path / "tealtiger.toml").write_text('backend = "sqlite:///file.db"\nsession = "nightly"')
    assert TealTigerGuard().settings.session == "nightly"
    monkeypatch.setenv("TEALTIGER_BACKEND", "sqlite:///environment.db")
    TealTigerGuard().freeze("second")
    TealTigerGuard(backend="sqlite:///argument.db").freeze("third")

    frozen = {
        path.stem: [agent.agent_id for agent in TealTigerGuard(backend=f"sqlite:///{path}").agents()]
        for path in tmp_path.glob("*.db")
    }
    assert frozen == {"file": [], "environment": ["second"], "argument": ["third"]}


def test_a_file_saved_on_windows_loads_with_the_policy_file_beside_it(tmp_path, monkeypatch):
    folder = tmp_path / "config"
    folder.mkdir()
    text = 'mode = "Monitor"\r\nsession = "café"\r\npolicy_file = "p.json"\r\n[tool_costs]\r\nsearch = 1\r\n'
    (folder / "app.toml").write_bytes(text.encode("utf-8-sig"))
    (folder / "p.json").write_text('{"policies": [{"type": "tool_allowlist", "allowed": ["search"]}]}')
    monkeypatch.setenv("TEALTIGER_CONFIG", str(folder / "app.toml"))

    guard = TealTigerGuard()

    assert (guard.mode, guard.settings.session, guard.settings.tool_costs) == (
        "MONITOR",
        "café",
        {"search": 1},
    )
    assert guard.check_tool("coder", "shell").action == "DENY"


@pytest.mark.parametrize(
    ("where", "mistake", "named"),
    [
        ("argument", {"backend": "reddis://:hunter2@127.0.0.1"}, "'reddis'.*'redis'"),
        ("argument", {"backend": "redis://:hunter2@127.0.0.1:port"}, "port"),
        ("argument", {"backend": ":hunter2@127.0.0.1"}, "scheme"),
        ("argument", {"backend": 7}, "URL or a Backend"),
        ("argument", {"mode": "enforse"}, "'ENFORCE'"),
        ("argument", {"hold_second": 5}, "'hold_seconds'"),
        ("argument", {"hold_seconds": float("nan")}, "hold_seconds"),
        ("argument", {"prices": {"m": {"input": 1, "ouptut": 2}}}, "ouptut"),
        ("argument", {"tool_costs": {"search": -1}}, "tool_costs"),
        ("argument", {"engine": [{"type": "pii_block"}]}, "TealEngine"),
        ("environment", {"TEALTIGER_BACKEDN": "redis://:hunter2@127.0.0.1"}, "'TEALTIGER_BACKEND'"),
        ("environment", {"TEALTIGER_BACKEND": ""}, "scheme"),
        ("environment", {"TEALTIGER_PRICES": "{"}, "TEALTIGER_PRICES"),
        ("environment", {"TEALTIGER_CONFIG": "missing.toml"}, "missing.toml"),
        ("file", 'bakend = "redis://:hunter2@127.0.0.1"', "tealtiger.toml.*'backend'"),
        ("file", "backend = redis://:hunter2@127.0.0.1", "tealtiger.toml.*line 1"),
        ("file", 'mode = "observe"\nmode = "enforce"', "tealtiger.toml"),
    ],
)
def test_a_mistake_is_named_and_a_password_is_not(tmp_path, monkeypatch, where, mistake, named):
    if where == "file":
        (tmp_path / "tealtiger.toml").write_text(mistake)
    elif where == "environment":
        monkeypatch.setenv(*next(iter(mistake.items())))

    with pytest.raises(ValueError, match=named) as caught:
        TealTigerGuard(**(mistake if where == "argument" else {}))

    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_the_variables_that_kubernetes_adds_are_not_mistakes(monkeypatch):
    monkeypatch.setenv("TEALTIGER_REDIS_PORT_6379_TCP", "tcp://127.0.0.1:6379")

    assert load_settings().backend == "memory://"


VALUES = st.sampled_from(
    ["1", "-1", "nan", "true", '"x"', '""', "[]", "{}", "{a = 1}", "{a = {}}", "2020-01-01"]
)
LINES = st.builds("{} = {}".format, st.sampled_from(Settings.__struct_fields__), VALUES | st.text(max_size=6))


@given(st.lists(LINES, max_size=3).map("\n".join).map(str.encode) | st.binary(max_size=20))
def test_any_file_loads_or_raises_a_value_error(tmp_path, content):
    (tmp_path / "tealtiger.toml").write_bytes(content)

    with suppress(ValueError):
        settings = load_settings()
        assert settings.hold_seconds > 0 and isinstance(settings.backend, str)


def test_a_newer_format_is_refused(shared_url, tmp_path):
    backend = open_backend(shared_url, tmp_path.name)
    backend.commit(Batch("future", 1, writes={("namespace", "self"): b'{"format": 3, "more": 1}'}))

    with pytest.raises(ValueError, match=r"format 3.*Upgrade"):
        TealTigerGuard(backend=shared_url, namespace=tmp_path.name)
