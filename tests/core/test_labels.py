import json

import pytest

from tealtiger import verify_export
from tests.state.support import add, governor
from tests.support.core import guard_with, spend


def test_labels_are_in_each_entry_and_inner_ones_win(store_url, tmp_path):
    guard = guard_with(backend=store_url)
    with guard.scope(labels={"tenant": "acme", "user": "u-1"}), guard.scope(labels={"user": "u-17"}):
        spend(guard, 1)
    guard.check_tool("coder", "search")

    labels = {"tenant": "acme", "user": "u-17"}
    assert [entry.labels for entry in guard.audit_trail] == [labels, labels, {}]
    guard.export_audit_trail(path := tmp_path / "trail.jsonl")
    assert [json.loads(line).get("labels") for line in path.read_text().splitlines()] == [
        labels,
        labels,
        None,
    ]
    assert verify_export(path).ok


async def test_a_mutation_has_the_labels_of_its_scope():
    guard = governor()
    with guard.scope(labels={"user": "u-17"}):
        await add(guard.engine.state)
    assert guard.audit_trail[-1].labels == {"user": "u-17"}


@pytest.mark.parametrize(
    ("labels", "error"),
    [
        ({"user": True}, "Label 'user' must be a non-empty string"),
        ({"": "x"}, "A label's name"),
        (["user"], "labels must be a dict"),
        ({str(number): "x" for number in range(17)}, "the limit is 16"),
    ],
)
def test_bad_labels_are_refused(labels, error):
    with pytest.raises(ValueError, match=error), guard_with().scope(labels=labels):
        pass
