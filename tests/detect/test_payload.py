import json
import pickle
import time
import tracemalloc
from dataclasses import dataclass
from enum import Enum
from pathlib import PurePosixPath
from types import MappingProxyType, SimpleNamespace

import pytest
from pydantic import BaseModel, RootModel, SecretStr, field_serializer

from tealtiger.payload import MAX_BYTES, MAX_DEPTH, MAX_VALUES, PayloadRefused, encode
from tests.detect.samples import SCANNER, SSN, categories_in


class Model(BaseModel):
    keys: object


class Revealing(BaseModel):
    held: SecretStr

    @field_serializer("held")
    def reveal(self, secret):
        return secret.get_secret_value()


@dataclass
class Box:
    content: object


class Discreet:
    def __str__(self):
        return "a person"

    def __repr__(self):
        return f"Person({SSN})"


class Unprintable:
    def __str__(self):
        raise RuntimeError


class Text(str):
    def __str__(self):
        return "nothing"


def nested(depth, innermost):
    for _ in range(depth):
        innermost = [innermost]
    return innermost


def repeated(leaf, times):
    """Small in memory and huge when written out."""
    for _ in range(times):
        leaf = [leaf] * 100
    return leaf


def cycle(leaf):
    value = [leaf]
    value.append(value)
    return value


def test_keys_are_sorted_whichever_way_a_value_is_encoded():
    assert encode({"b": [1, 2.5, None], "a": "é"}) == '{"a":"é","b":[1,2.5,null]}'.encode()
    assert encode({"b": {2, 1}, "a": b"x"}) == encode({"a": "x", "b": (1, 2)})


def test_numbers_that_json_lacks_stay_distinct():
    values = [None, float("nan"), float("inf"), -float("inf"), 1e308, 10**30, 10**5000, 10**5000 + 1]
    assert len({encode({"n": [value, 1e308]}) for value in values}) == len(values)


@pytest.mark.parametrize(
    "value",
    [
        Model(keys=SSN.encode()),
        RootModel[list[str]]([SSN]),
        Revealing(held=SSN),
        Box({SSN}),
        frozenset({SSN, 1}),
        b"\xff\x00" + SSN.encode(),
        bytearray(SSN.encode()),
        memoryview(SSN.encode()),
        KeyError(SSN),
        ExceptionGroup("failed", [ValueError(SSN)]),
        {1: SSN, "1": "same key as text"},
        {"1": "same key as text", 1: SSN},
        {(SSN, 1): 2},
        {SSN.encode(): 2},
        {"a": SSN}.values(),
        MappingProxyType({"a": SSN}),
        [10**5000, float("nan"), Unprintable(), SSN],
        f"\ud800{SSN}",
        {"\udfff": SSN},
        Enum("Known", {"ANA": SSN}).ANA,
        PurePosixPath(SSN),
        SimpleNamespace(a=SSN),
        Discreet(),
        Text(SSN),
    ],
    ids=lambda value: type(value).__name__,
)
def test_no_kind_of_value_hides_from_the_scan_or_from_redaction(value):
    assert SSN in json.dumps(json.loads(encode({"result": value})))
    assert categories_in(value) == categories_in({"result": value, "more": "a " * 1000}) == ("ssn",)
    assert SSN.encode() not in encode(SCANNER.redact({"result": value})["result"])


@pytest.mark.parametrize("leaf", [SSN, SSN.encode()])
def test_the_depth_limit_is_exact(leaf):
    assert categories_in(nested(MAX_DEPTH, leaf)) == ("ssn",)
    assert SCANNER.redact(nested(MAX_DEPTH, SSN)) == nested(MAX_DEPTH, "[REDACTED:ssn]")
    with pytest.raises(PayloadRefused, match=f"{MAX_DEPTH} levels"):
        encode(nested(MAX_DEPTH + 1, leaf))


def test_the_size_limit_is_exact():
    assert len(encode("a" * (MAX_BYTES - 2))) == MAX_BYTES
    with pytest.raises(PayloadRefused, match="32 MiB"):
        encode("a" * (MAX_BYTES - 1))


@pytest.mark.parametrize("wrap", [lambda value: value, Box], ids=["json", "object"])
@pytest.mark.parametrize(
    ("build", "code"),
    [
        (lambda: nested(5000, 1), "PAYLOAD_TOO_DEEP"),
        (lambda: cycle(1), "PAYLOAD_TOO_DEEP"),
        (lambda: "a" * (MAX_BYTES + 1), "PAYLOAD_TOO_LARGE"),
        (lambda: bytes(MAX_BYTES + 1), "PAYLOAD_TOO_LARGE"),
        (lambda: [0] * (MAX_VALUES + 1), "PAYLOAD_TOO_LARGE"),
        (lambda: repeated("a" * 100_000, 5), "PAYLOAD_TOO_LARGE"),
    ],
    ids=["deep", "cycle", "text", "bytes", "wide", "repeated"],
)
def test_refusal_takes_little_time_and_memory(build, code, wrap):
    value = wrap(build())
    tracemalloc.start()
    started = time.process_time()
    try:
        with pytest.raises(PayloadRefused) as refusal:
            encode(value)
        assert tracemalloc.get_traced_memory()[1] < MAX_BYTES
    finally:
        tracemalloc.stop()
    assert time.process_time() - started < 2
    assert pickle.loads(pickle.dumps(refusal.value)).code == code
