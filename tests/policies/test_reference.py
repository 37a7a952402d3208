"""The reference pages cover what the source can do."""

import ast
import re
from pathlib import Path

import pytest

from tealtiger.policies.constraint import Constraint
from tealtiger.policies.registry import BUILT_IN, policy_class

ROOT = Path(__file__).parents[2]
CODE = re.compile(r"[A-Z]+(_[A-Z]+)+")
NOT_A_CODE = re.compile(r"(TEALTIGER|TIKTOKEN|OTEL|SUDO)_.*|.*_(CATEGORIES|KEY|DIR|URL|COLOR|PROXY)")


def codes_in_source():
    sources = [path for package in ("tealtiger", "ag2_tealtiger") for path in (ROOT / package).rglob("*.py")]
    sources.remove(ROOT / "ag2_tealtiger/wire/over_grpc.py")  # Its codes are gRPC's.
    nodes = (node for path in sources for node in ast.walk(ast.parse(path.read_bytes())))
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return {text for text in texts if CODE.fullmatch(text) and not NOT_A_CODE.fullmatch(text)}


def test_the_table_lists_exactly_the_reason_codes_in_the_source():
    table = (ROOT / "docs/reason-codes.md").read_text("utf-8")
    first_cells = " ".join(re.findall(r"^\| ([^|]+)", table, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == codes_in_source()


@pytest.mark.parametrize("model", [*map(policy_class, BUILT_IN), Constraint])
def test_every_policy_field_is_documented(model):
    page = (ROOT / "docs/policies.md").read_text("utf-8")
    assert [name for name in model.model_fields if f"`{name}`" not in page] == []
