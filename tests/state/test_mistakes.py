import pytest

from tealtiger import TealEngine, TealState
from tests.support.core import SSN

BAD_COUNTS = [-1, True, float("nan"), 1.5, "12", 10**30]
BAD_DURATIONS = ["", "soon", "30", "-5m", "0s", "99y", 30, True]


@pytest.mark.parametrize(
    ("section", "field", "values"),
    [
        ("size_governance", "max_tokens", [0, *BAD_COUNTS]),
        ("size_governance", "warning_threshold", [0, 80, float("nan"), True]),
        ("size_governance", "on_exceeded", ["truncate", None]),
        ("size_governance", "enabled", ["no", 1]),
        ("size_governance", "max_token", [1]),
        ("provenance", "trust_levels", [{"user": "high"}, ["user"]]),
        ("provenance", "tool_sources", [{"fetch": ""}, {"a,b": "user"}]),
        ("ttl", "default_ttl", BAD_DURATIONS),
        ("ttl", "by_source", [{"user": "soon"}]),
        ("mutations", "max_entries", [0, *BAD_COUNTS]),
        ("mutations", "allowed_mutations", ["add", ["delete"]]),
    ],
)
def test_a_bad_section_names_its_field(section, field, values):
    for value in values:
        with pytest.raises(ValueError, match=f"{section}.{field}"):
            TealState(**{section: {field: value}})
        with pytest.raises(ValueError, match=f"{section}.{field}"):
            TealEngine(policy={"state": {section: {field: value}}}, modules=[TealState(**{section: {}})])


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("tokens", BAD_COUNTS),
        ("ttl", BAD_DURATIONS),
        ("content", [None, 5, b"bytes", {"ssn": SSN}, f"{SSN} \ud800"]),
        ("id", ["", 5, "two\nlines", "x" * 300]),
        ("priority", ["urgent", 1]),
        ("trust_level", ["trusted"]),
    ],
)
async def test_a_bad_entry_names_its_field(field, values):
    state = TealState()
    for value in values:
        with pytest.raises(ValueError, match=f"entry.{field}") as raised:
            await state.evaluate_mutation(
                {"type": "add", "entry": {"content": "x", field: value}}, {"agent_id": "a"}
            )
        assert SSN not in str(raised.value)
    assert await state.list_contexts() == {}


@pytest.mark.parametrize(
    ("mutation", "ctx", "named"),
    [
        ("add", {"agent_id": "a"}, "mutation"),
        ({"type": "delete"}, {"agent_id": "a"}, "'type'"),
        ({"type": "add", "entry": "x"}, {"agent_id": "a"}, "'entry'"),
        ({"type": "remove"}, {"agent_id": "a"}, "entry.id"),
        ({"type": "update", "entry_id": "x"}, {"agent_id": "a"}, "something to change"),
        ({"type": "remove", "entry_id": "x", "entry": {"id": "y"}}, {"agent_id": "a"}, "different entries"),
        ({"type": "remove", "entry_id": "x"}, None, "ctx"),
        ({"type": "remove", "entry_id": "x"}, {}, "agent_id"),
        ({"type": "remove", "entry_id": "x"}, {"agent_id": "a", "contxt": "b"}, "Did you mean 'context'"),
        ({"type": "remove", "entry_id": "x"}, {"agent_id": "a", "current_context_tokens": -1}, "current_"),
    ],
)
async def test_a_bad_mutation_names_its_field(mutation, ctx, named):
    with pytest.raises(ValueError, match=named):
        await TealState().evaluate_mutation(mutation, ctx)
