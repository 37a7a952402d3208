import random
import tracemalloc

from tealtiger_backends.packed_log import PackedLog


def test_it_reads_like_a_plain_list_across_blocks_and_trims():
    chance, log, plain, first = random.Random(3), PackedLog(), [], 1
    for _ in range(300):
        entries = [chance.randbytes(chance.randrange(9)) for _ in range(chance.choice((1, 3, 255, 256, 600)))]
        log.extend(entries)
        plain += entries
        if chance.random() < 0.2:
            before = chance.randint(first - 300, len(plain) + 300)
            log.trim(before)
            first = max(first, min(before, len(plain) + 1))
        start, limit = chance.randint(first - 300, len(plain) + 300), chance.choice((0, 1, 256, 700))
        positions = [position for position in range(first, len(plain) + 1) if position >= start][:limit]
        assert (log.first, log.last) == (first, len(plain))
        assert log.read(start, limit) == [(position, plain[position - 1]) for position in positions]


def test_trimming_frees_the_memory():
    chance, log = random.Random(3), PackedLog()
    tracemalloc.start()
    log.extend([chance.randbytes(400) for _ in range(5000)])
    full = tracemalloc.get_traced_memory()[0]
    log.trim(4900)
    trimmed = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert trimmed < full / 5
