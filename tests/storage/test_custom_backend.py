"""The example backend, found through its entry point as an installed package would be."""

import tomllib
from pathlib import Path

import pytest

from ag2_tealtiger import TealTigerGuard
from tealtiger.storage import BackendMisconfigured, conformance, open_backend

EXAMPLE = Path(__file__).parents[2] / "examples/custom_backend"


@pytest.fixture
def folder_url(tmp_path, monkeypatch):
    """Writes the metadata that an installer would, from the example's own pyproject.toml."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    metadata = tmp_path / "site" / "tealtiger_folder-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(metadata.parent)
    monkeypatch.syspath_prepend(EXAMPLE)
    return f"folder://{tmp_path}/store"


class TestFolder(conformance.BackendConformance):
    @pytest.fixture
    def open_store(self, folder_url):
        return lambda namespace: open_backend(folder_url, namespace)


def test_the_core_does_not_know_the_scheme_by_itself():
    with pytest.raises(BackendMisconfigured, match="Unknown backend scheme 'folder'"):
        open_backend("folder://store")


def test_guards_share_a_freeze_and_a_trail_through_it(folder_url):
    first, second = (TealTigerGuard(backend=folder_url) for _ in range(2))
    assert second.check_tool("coder", "search", {}).allowed
    first.freeze("coder")
    assert not second.check_tool("coder", "search", {}).allowed
    assert first.verify_audit_trail().ok
