"""Relative paths in settings."""

import asyncio
from pathlib import Path

import pytest

from ag2_tealtiger import TealTigerGuard
from tealtiger import TealState
from tealtiger.settings import load_settings


@pytest.fixture
def config(tmp_path, monkeypatch):
    """A settings file in a folder with an awkward name. The working directory is another folder."""
    path = tmp_path / "con fig %41?&é" / "app.toml"
    path.parent.mkdir()
    path.write_text('backend = "SQLite:///governance.db?synchronous=normal"')
    monkeypatch.setenv("TEALTIGER_CONFIG", str(path))
    return path


def test_one_file_names_one_store_from_any_folder(config, tmp_path, monkeypatch):
    first = TealTigerGuard()
    monkeypatch.chdir(config.parent)
    monkeypatch.setenv("TEALTIGER_CONFIG", config.name)
    TealTigerGuard().freeze("*")

    assert not first.check_tool("coder", "search").allowed
    assert list(tmp_path.rglob("*.db")) == [config.with_name("governance.db")]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("sqlite:///~/a.db", "sqlite:////home/me/a.db"),
        ("sqlite:////data/a%20b.db", "sqlite:////data/a%20b.db"),
        ("sqlite:///:memory:", "sqlite:///:memory:"),
        (
            "rediss://h?ssl_ca_certs=ca.pem&wait_replicas=1",
            "rediss://h?ssl_ca_certs={}/ca.pem&wait_replicas=1",
        ),
        ("postgresql://h?sslrootcert=system&sslkey=k", "postgresql://h?sslrootcert=system&sslkey={}/k"),
    ],
)
def test_each_path_in_a_file_starts_from_its_folder(url, expected, tmp_path, monkeypatch):
    folder = tmp_path / "etc"
    folder.mkdir()
    (folder / "app.toml").write_text(f'backend = "{url}"\nstate_dir = "state"\npolicy_file = "p.yaml"')
    monkeypatch.setenv("TEALTIGER_CONFIG", "etc/app.toml")
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.delenv("TEALTIGER_STATE_DIR", raising=False)

    settings = load_settings()

    assert settings.backend == expected.format(folder)
    assert (settings.state_dir, settings.policy_file) == (f"{folder}/state", f"{folder}/p.yaml")


def test_a_guard_keeps_its_store_when_the_working_directory_changes(config, tmp_path, monkeypatch):
    guard = TealTigerGuard(backend="sqlite:///own.db", state_dir="state")
    guard.store.backend.close()
    monkeypatch.chdir(config.parent)
    guard.freeze("coder")

    assert TealTigerGuard(backend=f"sqlite:///{tmp_path}/own.db").is_frozen("coder")
    assert guard.settings.state_dir == str(tmp_path / "state")


def test_a_state_that_opens_its_store_later_opens_the_one_that_it_was_given(config, tmp_path, monkeypatch):
    state = TealState(backend="sqlite:///own.db")
    monkeypatch.chdir(config.parent)
    asyncio.run(state.get_entries("coder"))

    assert list(tmp_path.rglob("own.db")) == [tmp_path / "own.db"]


def test_a_store_in_the_working_directory_is_not_left_behind_in_silence(config, caplog):
    with TealTigerGuard(backend="sqlite:///governance.db") as earlier:
        earlier.freeze("coder")

    with pytest.raises(ValueError, match=r"there is one at .*governance\.db"):
        TealTigerGuard()
    assert not config.with_name("governance.db").exists()

    config.with_name("governance.db").write_bytes(Path("governance.db").read_bytes())
    assert TealTigerGuard().is_frozen("coder") and "is not used" in caplog.text
