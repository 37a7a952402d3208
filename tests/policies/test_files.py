import json
import re
from importlib.resources import files

import pytest
from jsonschema import Draft202012Validator

from tealtiger.engine import TealEngine
from tealtiger.policies import PolicyError
from tealtiger.policies.files import MAX_FILE_BYTES
from tealtiger.policies.schema import policy_file_schema
from tests.policies.support import call

POLICIES = [
    {"type": "tool_allowlist", "id": "caché", "allowed": ["search", "read_*"]},
    {"type": "cost_limit", "max_per_day": 1000},
    {"type": "arg_validation", "tool": "search", "constraints": {"query": {"blocked_terms": ["señor"]}}},
]
TEXTS = {
    "json": json.dumps({"$schema": "schema.json", "policies": POLICIES}, indent=2, ensure_ascii=False),
    "yaml": """\
# Règles
policies:
  - type: tool_allowlist
    id: caché
    allowed: [search, read_*]
  - type: cost_limit
    max_per_day: 1e3
  - type: arg_validation
    tool: search
    constraints:
      query: {blocked_terms: [señor]}
""",
    "toml": """\
[[policies]]
type = "tool_allowlist"
id = "caché"
allowed = ["search", "read_*"]

[[policies]]
type = "cost_limit"
max_per_day = 1_000.0

[[policies]]
type = "arg_validation"
tool = "search"
constraints.query.blocked_terms = ["señor"]
""",
}


@pytest.fixture
def load(tmp_path):
    def write_and_load(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return TealEngine.from_file(tmp_path / name)

    return write_and_load


@pytest.mark.parametrize("suffix", TEXTS)
@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_every_format_gives_the_same_engine_however_it_was_saved(load, suffix, start, line_end):
    engine = load(f"p.{suffix.upper() if start else suffix}", start + TEXTS[suffix].replace("\n", line_end))
    assert engine.digest == TealEngine(POLICIES).digest
    assert engine.evaluate(call({"query": "SEN\u0303OR"})).violations
    assert engine.evaluate(call(tool="shell")).violations[0].policy_id == "caché"


def test_plain_yaml_words_stay_text(load):
    words = "no, on, NO, y, 010, 1:30, 2024-01-01, ="
    text = f"""
    policies:
      - {{type: arg_validation, constraints: {{on: {{required: yes, allowed_values: [{words}, 7, true]}}}}}}
      - {{type: tool_allowlist, allowed: [off], allow_plumbing: no}}
    """
    validation, allowlist = load("p.yml", text).policies
    assert validation.constraints["on"].allowed_values == (*words.split(", "), 7, True)
    assert validation.constraints["on"].required is True
    assert (allowlist.allowed, allowlist.allow_plumbing) == (("off",), False)


def test_yaml_anchors_and_merges_work(load):
    text = """
    policies:
      - &base {type: pii_block, agents: &team [coder], action: flag}
      - {<<: *base, action: redact, tools: *team}
    """
    assert [(policy.action, policy.agents, policy.tools) for policy in load("p.yaml", text).policies] == [
        ("flag", ("coder",), None),
        ("redact", ("coder",), ("coder",)),
    ]


def bomb(template):
    return "a0: &a0 {x: y}\n" + "".join(f"a{n + 1}: &a{n + 1} {template % (n, n)}\n" for n in range(60))


REFUSED = [
    (
        "p.yaml",
        "policies:\n- type: pii_block\n  action: deny\n  action: flag",
        "Line 4: the key 'action' is repeated",
    ),
    ("p.yaml", "policies: []\n'policies': []", "repeated"),
    ("p.json", '{"policies": [{"type": "a", "type": "b"}]}', "The key 'type' is repeated"),
    ("p.toml", "policies = []\npolicies = []\n", "line 2"),
    (
        "p.yaml",
        "policies:\n- {type: pii_block, id: ids, categories: [sn]}",
        "Policy 1 ('pii_block', 'ids'): Field",
    ),
    ("p.yaml", "policies:\n- {type: cost_limit, max_per_day: 010}", "valid number"),
    ("p.json", '{"policies": [{"type": "cost_limit", "max_per_day": NaN}]}', "finite"),
    ("p.yaml", "policies:\n- {type: tool_blocklist, blocked: [*_admin]}", "Put quotes round a glob"),
    ("p.yaml", "policies:\n- type: condition\n  when: ! args.safe", "Line 3: tags are not supported"),
    ("p.yaml", "policies: !!python/name:builtins.list", "tags are not supported"),
    ("p.yaml", "policies: []\n---\npolicies: []", "Line 2"),
    ("p.yaml", "policies:\n\t- type: pii_block", r"The line reads '\t- type"),
    (
        "p.yaml",
        "policies:\n- type: cost_limit\n  max_per_day:\n  max_per_agent: 1",
        "Line 3: a value is missing",
    ),
    ("p.yaml", "[a]: b", "a key must be plain text"),
    ("p.yaml", "- type: pii_block", "under the key 'policies'"),
    ("p.json", '{"policies": [],}', "line 1"),
    ("p.yaml", "# nothing yet\n", "It is empty"),
    ("p.toml", "", "It is empty"),
    ("p.json", '{"$schema": "x"}', "It is empty"),
    ("p.txt", "policies: []", ".yaml, .yml, .toml, .json"),
    ("p.yaml", TEXTS["yaml"].encode("cp1252"), "Line 1 is not UTF-8"),
    ("p.json", TEXTS["json"].encode("utf-16"), "not UTF-8"),
    ("p.yaml", "#" * (MAX_FILE_BYTES + 1), "larger than the limit"),
    ("p.yaml", bomb("[*a%d, *a%d]"), "aliases expand"),
    ("p.yaml", bomb("{<<: [*a%d, *a%d]}"), "aliases expand"),
    ("p.yaml", "a: &x 1\npolicies: &x [*x]", "anchor"),
    ("p.yaml", "policies: &x [*x]", "no finished anchor"),
    ("p.yaml", "- " * 500_000, "levels deep"),
    ("p.yaml", "[" * 500_000, "Line 1"),
    ("p.json", "[" * 500_000, "levels deep"),
    ("p.json", "[" * 33 + "]" * 33, "levels deep"),
    ("p.toml", "a = " + "[" * 500_000, "levels deep"),
    ("p.toml", "a." * 400_000 + "a = 1", "levels deep"),
]


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    ("name", "content", "cause"), REFUSED, ids=[f"{case[0]} {case[2]}" for case in REFUSED]
)
def test_a_bad_file_is_refused_by_name(load, name, content, cause):
    with pytest.raises(PolicyError, match=f"{name}: .*{re.escape(cause)}"):
        load(name, content)


def test_a_missing_file_is_refused_by_name():
    with pytest.raises(PolicyError, match=r"gone\.yaml: It cannot be read: No such file"):
        TealEngine.from_file("gone.yaml")


def test_the_shipped_schema_is_current():
    shipped = json.loads((files("tealtiger.policies") / "schema.json").read_text("utf-8"))
    assert shipped == policy_file_schema(), (
        "python -m tealtiger.policies.schema > tealtiger/policies/schema.json"
    )


@pytest.mark.parametrize(
    "mistake",
    [
        {"type": "pii_blok"},
        {"type": "pii_block", "categories": ["sn"]},
        {"type": "tool_allowlist", "allowed": "a"},
        {"type": "tool_allowlist", "allowed": [], "action": "redact"},
        {"type": "tool_blocklist", "blocked": []},
        {"type": "cost_limit", "max_per_day": -1},
        {"type": "arg_validation", "constraints": {"a": {"max_lenght": 1}}},
    ],
)
def test_the_schema_shows_editors_what_is_wrong(mistake):
    validator = Draft202012Validator(json.loads((files("tealtiger.policies") / "schema.json").read_bytes()))
    errors = validator.iter_errors({"policies": [*POLICIES, mistake]})
    assert {error.absolute_path[1] for error in errors} == {len(POLICIES)}
