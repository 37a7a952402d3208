"""No check rounds a number."""

import operator
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tealtiger import TealEngine
from tests.policies.support import call, codes

EDGES = st.sampled_from([0, 100, 2**53, 2**63, 2**64, 10**23, 10**30]).flatmap(
    lambda n: st.sampled_from([n, -n])
)
TINY = "00000000000000000001"


def near(edge):
    integers = st.integers(edge - 2, edge + 2)
    return integers | integers.map(float) | integers.map(lambda whole: Decimal(f"{whole}.{TINY}"))


PAIRS = EDGES.flatmap(lambda edge: st.tuples(near(edge), near(edge)))


def passes(value, **checks):
    return not codes({"type": "arg_validation", "constraints": {"a": checks}}, call({"a": value}))


@given(PAIRS)
def test_constraints_agree_with_fractions(pair):
    value, bound = pair
    assert passes(value, max=bound) == (Fraction(value) <= Fraction(bound))
    assert passes(f"{Decimal(value):f}", min=bound) == (Fraction(value) >= Fraction(bound))
    assert passes(value, allowed_values=[bound]) == (Fraction(value) == Fraction(bound))


@pytest.mark.parametrize(("sign", "compare"), [(">", operator.gt), ("==", operator.eq), ("<=", operator.le)])
@given(pair=PAIRS)
def test_a_condition_is_right_or_fails(sign, compare, pair):
    found = codes(
        {"type": "condition", "when": f"args.a {sign} args.b"}, call(dict(zip("ab", pair, strict=True)))
    )
    right = ["CONDITION_MATCHED"] if compare(*map(Fraction, pair)) else []
    is_ordinary = all(type(number) is not Decimal and -(2**63) <= number < 2**64 - 1024 for number in pair)
    assert found == right or (found == ["CONDITION_ERROR"] and not is_ordinary)


def test_a_large_literal_in_a_condition_is_not_rounded():
    policy = {"type": "condition", "when": "args.a > 9007199254740992.0"}
    assert [codes(policy, call({"a": 2**53 + more})) for more in (0, 1)] == [[], ["CONDITION_MATCHED"]]


def test_a_float_stands_for_what_was_written():
    assert passes(Decimal("0.1"), min=0.1, max=0.1, allowed_values=[0.1])
    assert not passes(f"0.1{TINY}", max=0.1)


def test_an_integer_too_long_to_compare_fails():
    assert passes(10**5000, min=0.5)
    assert not passes(1 << 200_000, min=0.5)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.yaml", "policies: [{type: arg_validation, constraints: {a: {max: BOUND}}}]"),
        ("p.json", '{"policies": [{"type": "arg_validation", "constraints": {"a": {"max": BOUND}}}]}'),
        ("p.toml", 'policies = [{type = "arg_validation", constraints = {a = {max = BOUND}}}]'),
    ],
)
@pytest.mark.parametrize("bound", ["9007199254740993", "99.99999999999999999999", "1e23", "1e400"])
def test_a_file_keeps_every_digit(tmp_path, name, text, bound):
    (tmp_path / name).write_text(text.replace("BOUND", bound))
    engine, written = TealEngine.from_file(tmp_path / name), f"{Decimal(bound):f}"
    above = written + (TINY if "." in written else f".{TINY}")
    assert [len(engine.evaluate(call({"a": value})).violations) for value in (written, above)] == [0, 1]
