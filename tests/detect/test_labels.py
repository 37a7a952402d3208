"""Labels that reach across structure, and the identifiers that need one."""

import json
from urllib.parse import quote, urlencode

import pytest

from tealtiger.detect import scrub
from tests.detect.samples import CARD, EMAIL, SCANNER, SSN, categories_in, found_in

LABELLED = [
    ("ssn", "ssn", "536228147", "536228148"),
    ("phone", "Home Phone", "2125550187", "2125550188"),
    ("passport", "passportNumber", "X1234567", "340020013"),
    ("national_id", "PESEL", "44051401359", "02070803628"),
]
LAYOUTS = [
    "name,{0},total\nAna,{1},100200300\nBo,{2},5\n",
    'name;total;{0}\r\n"Silva; Ana";100200300;"{1}"\r\nBo;5;{2}',
    "{0}\tname\n{1}\tAna\n{2}\tBo\n",
    "{0}\n{1}\n{2}\n",
    "Here:\n\n| Name | **{0}** | Total |\n|---|---|---|\n| Ana | {1} | 100200300 |\n| Bo | `{2}` | 5 |\n",
    " name | {0}\n------+-----\n Ana  | {1}\n Bo   | {2}\n(2 rows)",
    "  name  {0}\n0  Ana  {1}\n1   Bo  {2}",
    '<table>\n<tr><th>Total</th><th class="a">{0}</th></tr>\n<tr><td>100200300</td><td><b>{1}</b></td></tr>'
    "<tr><td>5</td><td>{2}</td></tr></table>",
    "<table><tr><th>{0}</th><td>{1}</td></tr><tr><th>{0}</th><td>{2}</td></tr></table>",
    "INSERT INTO t (name, `{0}`, total) VALUES ('O''Neil, A', '{1}', 100200300),\n  (NULL, '{2}', 5);",
    "[('name', '{0}'), ('Ana', '{1}'), ('Bo', '{2}')]",
    "**{0}:** {1}\n- **{0}**: {2}",
    "| {0} | {1} |\n| {0} | {2} |",
    "<dt>{0}</dt><dd>{1}</dd> <b>{0}:</b>&nbsp;{2}",
    "{0}:\n  - {1}\n  - {2}\ntotal: 100200300",
    "Her {0} is\n{1} and {2}.",
]


@pytest.mark.parametrize(("category", "label", "first", "second"), LABELLED)
@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: ascii(layout)[:24])
def test_a_label_reaches_its_values_in_text(layout, category, label, first, second):
    text = layout.format(label, first, second)
    for written in (text, json.dumps({"file": text})):
        assert found_in(written) == [(category, first), (category, second)]


@pytest.mark.parametrize(
    "shape",
    [
        lambda a, b: {"columns": ["total", "ssn"], "rows": [[100200300, a], [5, None], [6, b]]},
        lambda a, b: {"columns": ["ssn", "note"], "index": [0, 1], "data": [[a, "x, [y]"], [b, {"k": 1}]]},
        lambda a, b: [{"headers": ["total", "ssn"], "data": [[100200300, n]]} for n in (a, b)],
        lambda a, b: {"columns": [{"name": "id"}, {"name": "ssn", "type": "int"}], "rows": [[1, a], [2, b]]},
        lambda a, b: [["notes", "ssn"], [{"k": ["a] long note " * 9]}, a], [[], b]],
        lambda a, b: [["total", "ssn"], [100200300, a], [5, b]],
        lambda a, b: {"ssn": {"0": a, "1": None, "2": b}, "total": {"0": 100200300}},
        lambda a, b: {"ssn": [None, a, b], "total": [100200300]},
        lambda a, b: [{"ssn": a, "total": 100200300}, {"ssn": {"value": b, "checked": 100200300}}],
    ],
)
@pytest.mark.parametrize("kind", [str, int, float])
def test_a_label_reaches_its_values_in_a_structure(shape, kind):
    value, expected = shape(kind(536228147), kind(536228148)), shape("[REDACTED:ssn]", "[REDACTED:ssn]")
    assert SCANNER.redact(value) == expected
    for indent in (None, 2):
        assert json.loads(SCANNER.redact(json.dumps(value, indent=indent))) == expected


def test_a_header_reaches_the_last_of_many_rows_and_no_further():
    rows = "".join(f"p{n},{536220001 + n}\n" for n in range(3000))
    assert len(found_in(f"name,ssn\n{rows}\nitem,count\nbolts,536228147")) == 3000


def test_a_key_that_names_a_container_does_not_excuse_a_value():
    assert categories_in({"invoices": [SSN]}) == categories_in({"ticket": SSN}) == ("ssn",)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("?q=" + quote(f'"{EMAIL}"'), "?q=%22[REDACTED:email]%22"),
        ("?to=" + quote("a b+c@example.org"), "?to=a%20[REDACTED:email]"),
        (urlencode({"q": "my ssn is 536228147"}), "q=my+ssn+is+[REDACTED:ssn]"),
        ("?q=" + quote('{"phone": "+1 212 555 0187"}'), "?q=%7B%22phone%22%3A%20%22[REDACTED:phone]%22%7D"),
        ("<p>ana&#64;example&#x2e;org</p>", "<p>[REDACTED:email]</p>"),
        ("<p>536&#45;22&ndash;8147</p>", "<p>[REDACTED:ssn]</p>"),
        ("pay with 4539 1488\n0343 6467 now", "pay with [REDACTED:credit_card] now"),
        ("it is 536-22-\r\n8147.", "it is [REDACTED:ssn]."),
        (json.dumps({"电话": "13812345678"}), json.dumps({"电话": "[REDACTED:phone]"})),
        (f"a,{CARD},b", "a,[REDACTED:credit_card],b"),
    ],
)
def test_escapes_and_line_breaks_hide_nothing_and_stay_whole(text, expected):
    assert SCANNER.redact(text) == expected


@pytest.mark.parametrize(
    ("category", "template", "value"),
    [
        ("phone", "Telefonnummer: {}", "3012345678"),
        ("phone", "TELÉFONO: {}", "612345678"),
        ("phone", "Номер телефона: {}", "9161234567"),
        ("phone", "我的手机号码是{}。", "13812345678"),
        ("credit_card", "Número de tarjeta: {}", "501800000009"),
        ("national_id", "Meu CPF é {}.", "39053344705"),
        ("national_id", "Steuer-ID: {}", "36 574 261 809"),
        ("national_id", "numéro de sécurité sociale : {}", "2 95 10 99 126 111 93"),
        ("national_id", "National Insurance number {} is hers", "AB 12 34 56 C"),
        ("national_id", "身份证号码是{}", "360426199101010071"),
        ("national_id", "Aadhaar no. {}", "2341 2341 2346"),
        ("national_id", "personnummer {}", "880320-0016"),
        ("national_id", "SIN: {}", "130 692 544"),
        ("national_id", "PAN {}", "ACUPA7085R"),
        ("national_id", "ssn: {}", "44051401359"),
        ("national_id", "signed {}", "390.533.447-05"),
        ("national_id", "signed {}", "RCCMNL83S18D969H"),
        ("national_id", "signed {}", "54362315K"),
        ("passport", "passport number ({})", "E63573031"),
        ("ssn", "name,Ana\nssn,{}", "536228147"),
        ("passport", "The passport of Ana Silva is {}, I think", "C01X00T47"),
        ("drivers_license", "Driver\u2019s License #: {}", "D123-4567-8901"),
        ("bank_account", "account_number={}", "000123456789"),
        ("health_id", "NHS number {}", "943 476 5919"),
        ("health_id", "Medicare: {}", "1EG4-TE5-MK73"),
    ],
)
def test_identifiers_are_found_in_their_own_languages(category, template, value):
    assert (category, value) in found_in(template.format(value))
    assert SCANNER.redact(template.format(value), [category]) == template.format(f"[REDACTED:{category}]")


@pytest.mark.parametrize(
    "text",
    [
        "my order number is 4155550123",
        "SIN: 130 692 545, run 12345678 and RFC 123456",
        "390.533.447-06",
        "passport expires 2031-04-05",
        "account_id: 123456789012 and AWS account number 123456789012",
        "phone,total\n,2125550187\n",
        "hotel: 2125550187",
        "phone_count,total\n2125550187,1\n",
    ],
)
def test_other_numbers_are_left_alone(text):
    assert found_in(text) == []


@pytest.mark.parametrize(
    "template",
    [
        "Name,Cell Phone\nAna,{}\n",
        "Name,Phone 1 - Value\nAna,{}\n",
        "Name,SSN/TIN\nAna,{}\n",
        "Name,Passport No.\nAna,{}\n",
        "|| Passport # || Name ||\n| {} | Ana |",
        "| Name | Ana | Bo |\n| SSN | 536228148 | {} |",
        "CREATE TABLE t (\n  name text,\n  ssn char(9) NOT NULL,\n  PRIMARY KEY (name)\n);\n"
        "INSERT INTO t VALUES ('Bo',NULL);\nINSERT INTO t VALUES ('Cy',NULL),('Ana','{}');",
        'CREATE TABLE "t" ("Phone No" TEXT, "Age" INTEGER);\nINSERT INTO "t" VALUES(\'{}\',31);',
        "CREATE TABLE `t` (\n  `id` int,\n  `ssn` varchar(9)\n);\nINSERT INTO `t` VALUES (1,'{}');",
        "Name: Bo Lawson\nAccount Number: {}",
        '<input name="ssn" class="wide" value="{}">',
        "?q=%7B%22Acct%20%23%22%3A{}%7D",
    ],
)
def test_a_heading_may_say_more_than_the_label(template):
    assert "536228147" not in SCANNER.redact(template.format(536228147))


def test_a_tables_definition_does_not_label_another_tables_rows():
    text = "CREATE TABLE people (ssn text);\nINSERT INTO orders VALUES ('536228147');"
    assert SCANNER.scan(text) == []


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("## Context\n\n- Customer: 536-90-4399", "## Context\n\n- Customer: [REDACTED:ssn]"),
        ("SSN of the customer: 536904399", "SSN of the customer: [REDACTED:ssn]"),
        ("Member: 415-555-0123", "Member: [REDACTED:phone]"),
        ("customer #536-90-4399, member id: 536-90-4399", "customer #536-90-4399, member id: 536-90-4399"),
        ("NHS number 943 476 5919, SSN 536-22-8147", "NHS number [REDACTED:health_id], SSN [REDACTED:ssn]"),
        ("passport 123456789, MRN 4455667", "passport [REDACTED:passport], MRN [REDACTED:health_id]"),
        ("passports ABC 123456, DEF 654321", "passports [REDACTED:passport], [REDACTED:passport]"),
    ],
)
def test_a_value_goes_by_its_own_label(text, left):
    assert scrub(text) == left
