import json
import re

import pytest

from tealtiger.detect import PII_CATEGORIES, SECRET_CATEGORIES, Scanner, matcher, scan
from tests.detect.samples import (
    CARD,
    EMAIL,
    HEX,
    KEY_LINES,
    SCANNER,
    SSN,
    VALUES,
    categories_in,
    found_in,
    key_marker,
    noise,
)

TOKEN = noise(40)
PROSE = "Nothing to see here. " * 4000
IN_CONTEXT = [
    ("ssn", "my SSN is {}", "536228147"),
    ("ssn", "The social security number of Ana Silva is {}.", "536228147"),
    ("ssn", "the wallet held {}", "078-05-1120"),
    ("ssn", "scans/w2_{}.pdf", SSN),
    ("credit_card", "card number: {}", "501800000009"),
    ("credit_card", "{} 124", "4539 1488 0343 6467"),
    ("credit_card", "in 2024 {} 1226", "4539 1488 0343 6467"),
    ("credit_card", "{}.0", CARD),
    ("iban", "{} EUR", "BE68 5390 0754 7034"),
    ("iban", "{}", "IR062960000000100324200001"),
    ("phone", "Tel.: {}", "555 0187"),
    ("phone", "call Ana at {}", "2125550187"),
    ("phone", "{} (mobile)", "612 345 678"),
    ("phone", "{} 2024", "+1 212 555 0187"),
    ("phone", "{}x12", "212-555-0187"),
    ("email", "请发邮件到{}谢谢", EMAIL),
    ("email", "<mailto:{}>", EMAIL),
    ("email", "https://example.com/?to={}&x=1", EMAIL),
    ("national_id", "CPF {}", "39053344705"),
    ("passport", "passport no. {}", "X1234567"),
    ("drivers_license", "driving licence: {}", "SILVA657054AM9IJ"),
    ("bank_account", "acct {}", "12345678"),
    ("health_id", "MRN: {}", "00482913"),
    ("ip_address", "ping {}", "8.8.8.8"),
    ("ip_address", "{} said", "172.32.5.14"),
    *(("private_ip", "on {}", ip) for ip in ("127.0.0.1", "0.0.0.0", "172.31.5.14", "192.168.1.20", "::1")),
    ("private_ip", "http://{}:8080/", "10.0.0.7"),
    ("private_ip", "http://[{}]:8080/", "fe80::1"),
    ("url_password", "postgresql://app:{}@db.example.com:5432/main", "s3cr@t!"),
    ("url_password", "redis://:{}@cache:6379", "hunter2"),
    ("password", "export DB_PASSWORD={}", "hunter2!"),
    ("password", "Server=db;User Id=sa;Password={};", "hunter2!"),
    ("generic_secret", "aws_secret_access_key = {}", TOKEN),
    ("generic_secret", 'os.environ["API_KEY"] = "{}"', noise(32, HEX)),
    ("generic_secret", "Authorization: Bearer {}", TOKEN),
    ("generic_secret", "Authorization: Basic {}", "YW5hOmh1bnRlcjI="),
]
HARMLESS = [
    "2024-03-09T14:22:07.123456+01:00 and 09.03.2024 14:22",
    "1709990527 1709990527123 1709990527123456",
    "3f2b8c1e-4539-1488-0343-646700000000",
    "ORD-536-22-8147",
    f"order id: {CARD}",
    "tracking number 212-555-0187",
    f"0.{CARD}",
    "4539148803436468",
    "4100 4200 4300 4539 1488 0343 6467 4400",
    "card 4539148803436468",
    "000-22-8147 and 536-00-8147 and 666-22-8147",
    "SSN: 000-00-0000",
    "536228147 and 2125550187",
    "10 536 22 8147 12",
    "+48.8566140, +2.3522219",
    "5 + 123456789012",
    "+999 123 456 789",
    "phone: 2024-03-09",
    "call_id: 2125550187",
    "call at 1709990527",
    "a0 01 00 00 00 50 32",
    "version 1.2.3.4, v1.2.3.4, pkg==1.2.3.4, 1.2.3.4.5, 1.2.3.4-beta, Chrome/120.0.0.0",
    "Chrome 120.0.0.0, amd64~~6.1.2.0, linux-2.6.8.1 and see 4.2.1.3",
    "256.1.1.1",
    "items[::2], std::vector, dead::beef, 00:1a:2b:3c:4d:5e:6f:70, 12:30:45",
    "git@github.com:team/repo.git",
    "ssh://deploy@host.example.com/srv and deploy@host.example.com:/srv",
    "logo@2x.png and react@18.2.0-rc.one",
    "x = 1\n@app.route('/')",
    "DE89370400440532013001",
    "ISBN 978-0-306-40615-7",
    "sk-" + "x" * 40,
    "sk-" + "proj-your-key-goes-right-here",
    "task-" + TOKEN,
    "sk-learn-is-a-library-for-models",
    "postgres://user:password@localhost/db and postgres://app:${DB_PASSWORD}@db/main",
    "DB_PASSWORD=$SECRET",
    "DB_PASSWORD=$SECRET\x1b and DB_PASSWORD=$SECRET\u200b",
    "paid by card at 1709990527124",
    "access_token: secureAccessToken12345",
    "nextPageToken: " + TOKEN,
    "eyJ" + TOKEN,
    f"{TOKEN}/EAA{TOKEN}{TOKEN}+{TOKEN}",
    "npm_config_registry and key-" + "a1" * 8,
    "commit " + noise(40, HEX),
    "-----BEGIN PUBLIC KEY-----",
]


def short(value):
    return value[:24]


def test_every_category_has_a_sample():
    assert {sample[0] for sample in VALUES + IN_CONTEXT} == {*PII_CATEGORIES, *SECRET_CATEGORIES}


@pytest.mark.parametrize(("category", "value"), VALUES, ids=short)
def test_a_value_is_found_whole_wherever_it_stands(category, value):
    for template in (
        "{}",
        "é, “{}”.",
        "first\n{}\nlast",
        "a\t{}\tb",
        "<{}>",
        "**{}**",
        "\b{}\f",
        "\ud800 {}",
    ):
        text = template.format(value)
        assert (category, value) in found_in(text)
        for shape in (text, {"a": [{"b": text}]}, {text: 1}, json.dumps({"inner": json.dumps(text)})):
            assert category in categories_in(shape), shape


@pytest.mark.parametrize(("category", "template", "value"), IN_CONTEXT, ids=short)
def test_context_settles_what_a_value_is(category, template, value):
    text = template.format(value)
    assert found_in(text) == [(category, value)]
    if not re.search(r"://[^/]*\{\}", template):  # A URL's login and host have their own tests.
        assert SCANNER.redact({"text": text}) == {"text": template.format(f"[REDACTED:{category}]")}


@pytest.mark.parametrize("text", HARMLESS, ids=short)
def test_look_alikes_are_left_alone(text):
    assert found_in(text) == []
    assert categories_in({"text": text}) == ()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"value": int(CARD)}, ("credit_card",)),
        ({"ssn": 536228147}, ("ssn",)),
        ({"customerSsn": "536228147"}, ("ssn",)),
        ({"name": "ssn", "value": "536228147"}, ("ssn",)),
        ({"body": '{"home_phone": 2125550187}'}, ("phone",)),
        ({"api_key": TOKEN}, ("generic_secret",)),
        ({"count": 536228147}, ()),
        ({"phone": None, "total": 2125550187}, ()),
        ({"order_id": int(CARD)}, ()),
        ({"b": EMAIL, "a": SSN}, ("email", "ssn")),
    ],
)
def test_an_arguments_name_is_context(arguments, expected):
    assert categories_in(arguments) == expected


@pytest.mark.parametrize(
    ("category", "value"),
    [
        ("ssn", "536\u201122\u20118147"),
        ("ssn", "536\u201322\u22128147"),
        ("ssn", "5\u200b36-2\u00ad2-81\ufeff47"),
        ("ssn", "536\u200b\u201322\u20138147"),
        ("ssn", "5" + "\u200b" * 3000 + "36-22-8147"),
        ("ssn", "".join(chr(ord(character) + 0xFEE0) for character in SSN)),
        ("ssn", "\\u0035\\u00336-22-8147"),
        ("credit_card", "4539\u00a01488\u202f0343\u20096467"),
        ("iban", "DE89\u00a03704\u00a00044\u00a00532\u00a00130\u00a000"),
        ("phone", "+33\u00a06\u00a039\u00a098\u00a012\u00a034"),
        ("email", "ana\u200b@\u200dexample.org"),
        ("email", "ana\u2011silva@my\u2011example.org"),
        ("openai_key", "sk\u2011proj\u2011" + TOKEN),
        ("github_token", "gh\u2060p_" + TOKEN),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_pasted_and_disguised_values_are_found_at_their_place(category, value):
    text = f"naïve\u200b note:\n{value} end"
    assert found_in(text) == [(category, value)]
    assert SCANNER.redact([text]) == [text.replace(value, f"[REDACTED:{category}]")]
    assert categories_in({"body": json.dumps(text)}) == (category,)
    for distance in (0, 1000, 1015, 1020, 1023, 3000):  # from a disguise that hides nothing
        long_text = f"{PROSE}na\u200bive {'a ' * distance}{value} {PROSE}"
        assert found_in(long_text) == [(category, value)]


def test_a_long_text_is_not_folded_whole_for_a_disguise_that_hides_nothing(monkeypatch):
    sizes, fold = [], matcher.undisguised
    monkeypatch.setattr(matcher, "undisguised", lambda data: sizes.append(len(data)) or fold(data))
    assert categories_in(f"{PROSE}na\u200bive {PROSE}") == ()
    assert 0 < sum(sizes) < 10_000


@pytest.mark.parametrize(
    ("category", "value"),
    [
        ("jwt", f"eyJ{noise(6000)}\u200b{TOKEN}.{TOKEN}.{TOKEN}"),
        ("jwt", f"ey\u200bJ{noise(6000)}.{TOKEN}.{TOKEN}"),
        ("credit_card", "4539{0} 1488{0} 0343 6467".format("\u200b" * 800)),
    ],
    ids=["starts far before", "ends far after", "padded"],
)
def test_a_value_that_reaches_far_from_its_disguise_is_found_in_a_long_text(category, value):
    assert found_in(f"{PROSE}{value} {PROSE}") == [(category, value)]


def test_a_key_that_was_cut_short_ends_with_its_last_line():
    key = "\n".join([key_marker("BEGIN"), *KEY_LINES])
    assert found_in(f"{key}\nThat is all I have.") == [("private_key", key)]


def test_findings_come_in_order_and_once_each():
    assert found_in(f"{EMAIL}, SSN: {SSN}, card {CARD}") == [
        ("email", EMAIL),
        ("ssn", SSN),
        ("credit_card", CARD),
    ]


def test_a_rare_category_is_not_lost_among_many_findings():
    assert categories_in([*[EMAIL] * 500, SSN]) == ("email", "ssn")
    assert len(scan(f"{EMAIL} " * 500)) == 500


def test_category_names_ignore_case_and_mistakes_are_errors():
    assert categories_in([SSN, EMAIL], Scanner(["SSN"])) == ("ssn",)
    with pytest.raises(ValueError, match="Unknown category 'snn'"):
        Scanner(["snn"])
    with pytest.raises(ValueError, match="list of names"):
        Scanner("ssn")
