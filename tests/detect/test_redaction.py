import copy
import json
from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, computed_field

from tealtiger.detect import PII_CATEGORIES, SECRET_CATEGORIES, Scanner, scan, scrub
from tests.detect.samples import CARD, EMAIL, KEY_LINES, PRIVATE_KEY, SCANNER, SSN, VALUES, categories_in

NO_SSN = "[REDACTED:ssn]"
NO_EMAIL = "[REDACTED:email]"
Row = namedtuple("Row", "name ssn")


class Customer(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")
    name: str
    ssn: int = Field(gt=0)


@dataclass(frozen=True, slots=True)
class Account:
    owner: Customer
    emails: list


class Ticket(msgspec.Struct, frozen=True):
    note: str


@pytest.mark.parametrize(("category", "value"), VALUES, ids=lambda value: value[:20])
def test_the_whole_value_goes_and_nothing_else(category, value):
    template = 'a "b"\x01\n{}\n\\ é'
    redacted = SCANNER.redact(template.format(value), [category])
    assert redacted == template.format(f"[REDACTED:{category}]")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"a": [1, None, (SSN, 2.5)]}, {"a": [1, None, (NO_SSN, 2.5)]}),
        ({"n": int(CARD), "m": 7}, {"n": "[REDACTED:credit_card]", "m": 7}),
        ({"ssns": [536228147, "536228148"]}, {"ssns": [NO_SSN, NO_SSN]}),
        ({SSN}, {NO_SSN}),
        (deque([SSN]), deque([NO_SSN])),
        (OrderedDict(a=SSN), OrderedDict(a=NO_SSN)),
        (defaultdict(list, a=SSN), defaultdict(list, a=NO_SSN)),
        (f"id {SSN}".encode(), f"id {NO_SSN}".encode()),
        (Row("Ana", 536228147), Row("Ana", NO_SSN)),
        (Ticket(SSN), Ticket(NO_SSN)),
        (LookupError(f"no user {EMAIL}"), f"no user {NO_EMAIL}"),
        (json.dumps({"note": f"a\n{EMAIL}"}), json.dumps({"note": f"a\n{NO_EMAIL}"})),
    ],
)
def test_the_shape_is_kept(value, expected):
    redacted = SCANNER.redact(value)
    assert redacted == expected
    assert type(redacted) is type(expected)


def test_models_and_dataclasses_keep_their_types_and_the_input_is_untouched():
    account = Account(Customer(name="Ana", ssn=536228147, backup=EMAIL), [EMAIL])
    before = copy.deepcopy(account)
    redacted = SCANNER.redact(account)
    assert account == before
    assert (type(redacted), type(redacted.owner)) == (Account, Customer)
    assert dict(redacted.owner) == {"name": "Ana", "ssn": NO_SSN, "backup": NO_EMAIL}
    assert redacted.emails == [NO_EMAIL]


def test_a_model_that_would_compute_the_value_again_becomes_plain_data():
    class Login(BaseModel):
        user: str

        @computed_field
        def address(self) -> str:
            return f"{self.user}@example.org"

    assert SCANNER.redact(Login(user="ana")) == {"user": "ana", "address": NO_EMAIL}


def test_redacted_keys_stay_separate_entries():
    redacted = SCANNER.redact({EMAIL: 1, "b@example.org": 2, NO_EMAIL: 3})
    assert list(redacted.values()) == [1, 2, 3]
    assert all(key.startswith(NO_EMAIL) for key in redacted)


def test_a_private_key_split_into_lines_loses_its_body():
    redacted = SCANNER.redact([{"line": line} for line in ["before", *PRIVATE_KEY.splitlines(), "after"]])
    lines = [row["line"] for row in redacted]
    assert lines == ["before", *["[REDACTED:private_key]"] * (len(KEY_LINES) + 2), "after"]


def test_a_placeholder_is_not_taken_for_a_label():
    assert (
        categories_in("[REDACTED:ssn],a\n536228147,b [REDACTED:password], [REDACTED:phone] 2125550187") == ()
    )


def test_only_the_given_categories_are_removed():
    assert SCANNER.redact(f"{SSN} {EMAIL}", ["email"]) == f"{SSN} {NO_EMAIL}"


def test_a_placeholder_is_not_taken_for_a_login():
    token = dict(VALUES)["github_token"]
    assert scrub(f"https://{token}@github.com/a") == "https://REDACTED-github_token@github.com/a"


@pytest.mark.parametrize(
    ("text", "expected"), [("read_file", "read_file"), ("ssn536228147", f"ssn{NO_SSN}"), (EMAIL, NO_EMAIL)]
)
def test_scrub(text, expected):
    assert scrub(text) == expected


GLUE = [
    *" \n\t\\\"'-.,:/@+_=1é\u200b\u2013",
    "ssn",
    "card ",
    "phone: ",
    "\\n",
    "://",
    "api_key=",
    "PASSWORD=",
]
PIECES = st.sampled_from([value for _, value in VALUES]) | st.sampled_from(GLUE) | st.text(max_size=3)
TEXTS = st.lists(PIECES, max_size=8).map("".join)
PAYLOADS = st.recursive(
    TEXTS | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=5,
)
QUICK = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@QUICK
@given(TEXTS)
def test_a_redacted_text_scans_clean(text):
    assert scan(SCANNER.redact(text)) == []


@QUICK
@given(PAYLOADS)
def test_a_redacted_payload_scans_clean_and_keeps_its_size(payload):
    redacted = SCANNER.redact(payload)
    assert categories_in(redacted) == ()
    if isinstance(payload, list | dict):
        assert (type(redacted), len(redacted)) == (type(payload), len(payload))


@QUICK
@given(TEXTS, st.sampled_from(PII_CATEGORIES + SECRET_CATEGORIES))
def test_a_category_finds_the_same_alone_as_among_the_others(text, category):
    alone = Scanner([category])
    assert alone.scan(text) == [finding for finding in scan(text) if finding.category == category]
    assert bool(categories_in(text, alone)) == (category in categories_in(text))
