"""Seeded workers use one store while faults are injected, and a checker compares it with what they saw.

The faults come in about equal numbers:

- On every store: `kill -9` and SIGTERM at any moment, in a billed call and during an outage. `kill -9` in
  mid-commit. Twenty SIGINTs inside the guard, which then goes on. An exit without `close()`, also during an
  outage. A paused worker, a fork, and an answer lost after its commit.
- On SQLite: a long lock, and a full disk. No worker ends while it is full, since the outage file is on it.
- On Redis, with `appendfsync always`: a kill and restart, a stall, no memory left, a flushed script cache,
  and lost replies.
- On PostgreSQL: a crash and restart, a stall, a read-only server, ended sessions, and lost replies.

The checker requires these charges for a model call:

- With a true figure, on time or late: exactly that figure, with no estimate left standing.
- Cancelled, with no true figure: one estimate. That is its input, plus the output seen, or else its cap, or
  else 1,024 tokens. It may add nine tokens for framing and rounding.
- Cut short by a death or an interrupt before it was settled: one estimate of at least that much. Under an
  enforced limit, also at least what it really billed.
- Never sent: nothing, or one estimate if it was cut short while it was held.

The seed fixes each worker's choices and the order of faults, but not how processes interleave. Workers give
up on the store after 0.3 seconds, so that short faults become outages, and two in three have a clock that is
a day off. In ENFORCE the model bills a cancelled call no more than its estimate, since no limit could hold
otherwise.
"""
