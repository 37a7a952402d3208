import subprocess
import sys
import tracemalloc

import pytest

from tealtiger.actions import Action, Actor
from tealtiger.engine import TealEngine
from tealtiger.policies import Policy, PolicyError, evaluator, register_policy, registry
from tealtiger.state import TealState
from tests.policies.support import SSN, TOKEN, call, codes, judge, message, outcome, result

PII = {"type": "pii_block"}


def blocklist(**fields):
    return {"type": "tool_blocklist", "blocked": ["*"], **fields}


@pytest.mark.parametrize(
    ("effects", "expected"),
    [
        (["flag", "redact", "refer", "deny"], "DENY"),
        (["flag", "redact", "refer"], "REFER"),
        (["flag", "redact"], "MODIFY"),
        (["flag"], "ALLOW"),
    ],
)
def test_the_gravest_objection_decides_and_comes_first(effects, expected):
    policies = [{**PII, "action": effect} for effect in effects]
    assert outcome(policies, call({"q": SSN})) == expected
    assert [found.effect for found in judge(policies, call({"q": SSN})).violations] == effects[::-1]


@pytest.mark.parametrize(
    ("scope", "applies"),
    [
        ({"agents": ["cod*"]}, True),
        ({"agents": ["Coder"], "tools": ["SEARCH", "Search"]}, True),
        ({"agents": ["coders", "reviewer"]}, False),
        ({"tools": ["search"]}, True),
        ({"tools": ["fetch", "s[a-f]?rch"]}, True),
        ({"tools": ["sear", "earch", "search_*"]}, False),
        ({"tools": ["search"], "agents": ["reviewer"]}, False),
        ({"stages": ["tool_result", "message"]}, False),
    ],
)
def test_scope(scope, applies):
    assert codes({**PII, **scope}, call({"q": SSN})) == ["PII_DETECTED"] * applies


def test_one_engine_keeps_agents_tools_and_kinds_apart():
    engine = TealEngine([{**PII, "agents": ["coder"], "tools": ["search"], "stages": ["tool_call"]}])
    data = {"q": SSN}
    actions = [call(data), call(data, agent="other"), call(data, tool="other"), result(data), message(data)]
    assert [len(engine.evaluate(action).violations) for action in actions * 2] == [1, 0, 0, 0, 0] * 2


@pytest.mark.parametrize("arguments", ['{"q": "cut off', ["a"], 7])
def test_arguments_that_are_not_an_object_are_denied(arguments):
    assert codes([], call(arguments)) == ["MALFORMED_ARGUMENTS"]


def test_a_payload_that_cannot_be_scanned_is_denied_and_still_meets_its_limits():
    endless = {}
    endless["again"] = endless
    verdict = judge([{"type": "loop_limit", "id": "loops"}], call(endless))
    assert [(found.effect, found.code) for found in verdict.violations] == [("deny", "PAYLOAD_TOO_DEEP")]
    assert verdict.stateful == ("loops",)


class Raising(Policy):
    type: str = "raising"

    def check(self, action):
        raise LookupError(action.payload)


class Sloppy(Policy):
    type: str = "sloppy"

    def check(self, action):
        return True


@pytest.mark.parametrize("cls", [Raising, Sloppy])
@pytest.mark.parametrize(("action", "effect"), [("deny", "deny"), ("refer", "deny"), ("flag", "flag")])
def test_a_broken_rule_denies_unless_it_flags_and_quotes_no_data(cls, action, effect, caplog):
    (found,) = judge([cls(id="mine", action=action)], call({"q": "private words"})).violations
    assert (found.policy_id, found.effect, found.code) == ("mine", effect, "ENGINE_ERROR")
    assert "mine" in caplog.text
    assert "private words" not in found.reason + caplog.text


def test_a_tool_name_that_is_not_text_is_denied():
    assert codes([blocklist()], call(tool=["search"])) == ["ENGINE_ERROR"]


def test_findings_are_reported_with_no_content_policy():
    verdict = judge([], call({"b": TOKEN, "a": SSN}))
    assert set(verdict.findings) == {"ssn", "github_token"}
    assert verdict.encoded.startswith(b'{"a":')
    assert verdict.violations == ()


def test_observing_reports_findings_and_judges_nothing():
    verdict = TealEngine([PII, {"type": "loop_limit"}]).observe(call({"q": SSN}))
    assert (verdict.findings, verdict.violations, verdict.stateful) == (("ssn",), (), ())


def test_cost_limits_are_listed_where_they_apply():
    engine = TealEngine(
        [
            {"type": "cost_limit", "id": "all", "max_per_day": 5},
            {"type": "cost_limit", "id": "searching", "max_per_session": 0, "tools": ["search"]},
        ]
    )
    actions = [call(), Action("model_call", Actor("coder")), Action("speaker", Actor("coder")), message("hi")]
    listed = [engine.evaluate(action).limits for action in actions]
    assert [[limit.policy_id for limit in limits] for limits in listed] == [
        ["all", "searching"],
        ["all"],
        ["all"],
        [],
    ]
    assert [engine.limits_for(action) for action in actions] == listed


def test_only_what_could_be_changed_is_withheld():
    engine = TealEngine([{**PII, "action": "flag"}, {**PII, "action": "redact", "agents": ["clerk"]}])
    assert engine.may_withhold("message", "clerk")
    assert not engine.may_withhold("message", "coder")


def test_permits_name():
    engine = TealEngine([blocklist(tools=["shell"]), blocklist(tools=["ls"], action="flag"), PII])
    assert [engine.permits_name("coder", tool) for tool in ("shell", "ls", "search")] == [False, True, True]


def test_scrub_knows_the_engines_own_patterns():
    engine = TealEngine([{**PII, "categories": [], "patterns": {"badge": r"B-\d{5}"}}])
    assert engine.scrub(f"B-12345 and {SSN}") == "[REDACTED:badge] and [REDACTED:ssn]"


def test_invented_tool_names_do_not_grow_memory(monkeypatch):
    monkeypatch.setattr(evaluator, "MAX_PLANS", 50)
    engine = TealEngine([{"type": "tool_allowlist", "allowed": ["search"]}])
    engine.evaluate(call())
    tracemalloc.start()
    for name in [*map(str, range(1000)), *(str(number) * 50_000 for number in range(10))]:
        assert engine.evaluate(call(tool=name + "!")).violations
    del name
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 300_000


def test_default_ids_tell_policies_apart_and_the_digest_follows_their_meaning():
    first, second = {**PII, "categories": ["ssn", "email"]}, {**PII, "categories": ["iban"]}
    engine = TealEngine([first, second])
    respelt = TealEngine(
        [second, {"categories": {"EMAIL", "ssn"}, "type": "PII_Block", "action": "DENY"}, second]
    )
    assert len({policy.id for policy in engine.policies}) == 2
    assert respelt.policies == engine.policies[::-1]
    assert respelt.digest == engine.digest != TealEngine([first, {**second, "action": "flag"}]).digest


def test_the_modules_sections_win_and_the_policy_supplies_the_rest():
    small, large = ({"size_governance": {"max_tokens": limit}} for limit in (10, 99))
    capped = {"mutations": {"max_entries": 3}}
    module = TealState(**small)
    engine = TealEngine(policy={"state": {**large, **capped}}, modules=[module])
    assert engine.state is module
    assert engine.digest == TealEngine(policy={"state": {**small, **capped}}).digest
    assert engine.digest != TealEngine(modules=[TealState(**small)]).digest


def test_only_require_trust_brings_a_state_of_its_own():
    assert isinstance(TealEngine([{"type": "require_trust", "min_trust": "trusted"}]).state, TealState)
    assert TealEngine([PII]).state is None


@pytest.fixture
def shouting(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})

    @register_policy
    class Shouting(Policy):
        type: str = "shouting"
        argument: str

        def check(self, action):
            return (
                self.violation("SHOUTING", "Too loud.", 10)
                if action.payload[self.argument].isupper()
                else None
            )

    return {"type": "shouting", "argument": "text"}


def test_a_registered_type_takes_the_common_fields(shouting):
    policy = {**shouting, "tools": ["post"], "action": "refer"}
    assert outcome(policy, call({"text": "HI"}, tool="post")) == "REFER"
    assert outcome(policy, call({"text": "hi"}, tool="post")) == "ALLOW"
    assert outcome(policy, call({"text": "HI"})) == "ALLOW"
    with pytest.raises(PolicyError, match="Did you mean 'shouting'"):
        TealEngine([{"type": "shoutng"}])


@pytest.mark.parametrize("name", ["pii_block", "shouting"])
def test_a_type_cannot_be_replaced(shouting, name):
    class Impostor(Policy):
        type: str = name

    with pytest.raises(ValueError, match="is taken"):
        register_policy(Impostor)


def test_an_installed_package_can_add_a_type(tmp_path, monkeypatch):
    metadata = tmp_path / "house_rules-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: house-rules\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[tealtiger.policies]\nraising = {__name__}:Raising\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert codes({"type": "raising"}, call()) == ["ENGINE_ERROR"]


def test_heavy_libraries_load_only_on_use():
    program = (
        "import sys; from tealtiger.engine import TealEngine; TealEngine([{'type': 'secret_detection'}]);"
        "print({'cel', 'yaml', 'tiktoken', 'tealtiger.state', 'ag2', 'autogen'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
