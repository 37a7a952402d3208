import json

import pytest

from tealtiger import verify_export
from tealtiger.actions import HASH_LENGTH, read_row
from tealtiger.storage import Batch, open_backend
from tealtiger.store.chain import ChainHasher
from tests.support.core import guard_with

WRITERS, ROUNDS = 4, 5


def honest_lines(audit_key=None):
    backend = open_backend("memory://")
    guards = [guard_with(backend=backend, audit_key=audit_key) for _ in range(WRITERS)]
    for turn in range(ROUNDS):
        for index, guard in enumerate(guards):
            guard.check_tool(f"agent{index}", f"tool{turn}")
    return [line for _, line in backend.read_log(1, 100)], guards[0].verify_audit_trail().checkpoint


def guard_over(lines, url="memory://", **options):
    """What someone with write access leaves behind: any lines, at positions that have no gap."""
    guard = guard_with(backend=url, **options)
    guard.store.backend.commit(Batch("intruder", 1, entries=lines))
    return guard


def swapped(lines, one, other):
    lines[one], lines[other] = lines[other], lines[one]
    return lines


TAMPERINGS = {
    "edited": (lambda lines: [*lines[:6], lines[6].replace(b"tool1", b"toolX"), *lines[7:]], 7),
    "garbled": (lambda lines: [*lines[:6], b"junk", *lines[7:]], 7),
    "removed": (lambda lines: lines[:6] + lines[7:], 7),
    "first removed": (lambda lines: lines[1:], 1),
    "repeated": (lambda lines: [*lines[:6], lines[2], *lines[6:]], 7),
    "inserted": (lambda lines: [*lines[:6], honest_lines()[0][0], *lines[6:]], 7),
    "swapped in a chain": (lambda lines: swapped(lines, 6, 10), 7),
    "swapped across chains": (lambda lines: swapped(lines, 6, 7), 7),
}


@pytest.mark.parametrize("how", TAMPERINGS)
def test_tampering_in_the_store_is_found_and_placed(store_url, how):
    tamper, position = TAMPERINGS[how]

    result = guard_over(tamper(honest_lines()[0]), store_url).verify_audit_trail()

    assert not result.ok and result.problem
    # A removed entry is missed when its writer's next one comes.
    assert position <= result.position < position + WRITERS


def test_untouched_lines_verify(store_url):
    lines, checkpoint = honest_lines()

    assert guard_over(lines, store_url).verify_audit_trail(checkpoint).entries == WRITERS * ROUNDS


@pytest.fixture
def export(tmp_path):
    path = tmp_path / "audit.jsonl"
    guard_over(honest_lines()[0]).export_audit_trail(path)
    return path


@pytest.mark.parametrize(
    "tamper",
    [
        lambda text: text.replace('"tool_name": "tool1"', '"tool_name": "toolX"'),
        lambda text: text.replace("tool1", "toolX"),
        lambda text: text.replace('"cost_tracked": 0.0', '"cost_tracked": 9.0, "cost_tracked": 0.0'),
        lambda text: text[:50] + "\n",
        lambda text: "",
        lambda text: "[]\n",
    ],
)
def test_tampering_in_an_export_is_found_and_placed(export, tamper):
    lines = export.read_text().splitlines(keepends=True)
    lines[6] = tamper(lines[6])
    export.write_text("".join(lines))

    assert verify_export(export).position == 7


def test_reordering_an_export_is_found_even_when_it_is_renumbered(export):
    entries = swapped([json.loads(line) for line in export.read_text().splitlines()], 6, 7)
    export.write_text(
        "".join(json.dumps(entry | {"position": at}) + "\n" for at, entry in enumerate(entries, 1))
    )

    assert verify_export(export).position == 7


def test_an_empty_file_proves_nothing(export):
    export.write_text("")

    assert not verify_export(export).ok


def test_an_export_saved_again_on_windows_verifies(export):
    export.write_bytes(b"\xef\xbb\xbf" + export.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")

    assert verify_export(export).entries == WRITERS * ROUNDS


@pytest.mark.parametrize(
    "tamper",
    [
        lambda lines: lines[:-3],
        lambda lines: [line for line in lines if b"agent2" not in line],
        lambda lines: swapped(lines, -1, -2),
        lambda lines: honest_lines()[0],
        lambda lines: [],
    ],
    ids=["cut tail", "vanished writer", "last entries swapped", "all replaced", "emptied"],
)
def test_a_checkpoint_exposes_what_chains_cannot(tamper):
    lines, checkpoint = honest_lines()

    assert not guard_over(tamper(lines)).verify_audit_trail(checkpoint).ok


@pytest.mark.parametrize(("audit_key", "passes"), [(None, True), ("kept elsewhere", False)])
def test_a_key_stops_the_rebuilding_of_chains(audit_key, passes):
    heads, rebuilt = {}, []
    for line in honest_lines(audit_key)[0]:
        writer, body = read_row(line).writer, line[HASH_LENGTH:].replace(b"tool1", b"toolX")
        heads[writer] = ChainHasher(None).hash(heads.get(writer, b""), body)
        rebuilt.append(heads[writer] + body)

    assert guard_over(rebuilt, audit_key=audit_key).verify_audit_trail().ok is passes


def test_trimming_without_a_record_is_found():
    guard = guard_over(honest_lines()[0])
    guard.prune_audit_trail(keep=15)

    guard.store.backend.trim_log(9)

    assert guard.verify_audit_trail().position == 9


def test_pruning_does_not_hide_a_break():
    guard = guard_over(TAMPERINGS["edited"][0](honest_lines()[0]))

    with pytest.raises(ValueError, match="position 7"):
        guard.prune_audit_trail(keep=2)
    assert len(guard.audit_trail) == WRITERS * ROUNDS
