from enum import IntEnum


class ExitCode(IntEnum):
    DONE = 0
    ANSWER_IS_NO = 1
    BAD_INPUT = 2
    NO_STORE = 3
    STORE_DOWN = 4
    NOT_PENDING = 5
    INTERRUPTED = 130
    PIPE_CLOSED = 141
