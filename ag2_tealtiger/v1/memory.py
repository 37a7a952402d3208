"""What this process remembers of a conversation from turn to turn. Without it, history is judged again."""

from collections import OrderedDict
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from ag2.events import Input
from ag2.history import History

from ag2_tealtiger.v1.transcript import Transcript
from tealtiger.actions import Actor
from tealtiger.forks import new_lock
from tealtiger.governor import Governor

MAX_CONVERSATIONS = 10_000
MAX_VERDICTS = 100_000


@dataclass(slots=True)
class Memory:
    turns: int = 0
    verdicts: dict[int, list[Input] | None] = field(default_factory=dict)
    """By the hash of each content that was judged: what replaced it, if anything."""
    removed_tools: set[str] = field(default_factory=set)


_memories: WeakKeyDictionary[Governor, OrderedDict[tuple[str, ...], Memory]] = WeakKeyDictionary()
_lock = new_lock()


def recall(guard: Governor, actor: Actor) -> Memory:
    key = (actor.agent, actor.role, actor.session, actor.conversation)
    with _lock:
        memories = _memories.setdefault(guard, OrderedDict())
        memory = memories.pop(key, Memory())
        if len(memory.verdicts) > MAX_VERDICTS:  # one name may be given to any number of streams
            memory = Memory(memory.turns)
        memories[key] = memory
        if len(memories) > MAX_CONVERSATIONS:
            memories.popitem(last=False)
    return memory


def transcript_of(history: History, memory: Memory) -> Transcript:
    """Kept on the history, to be freed with it. Another agent's or conversation's is of no use."""
    kept: tuple[Memory, Transcript] | None = vars(history).get("_tealtiger")
    if kept is None or kept[0] is not memory:
        kept = vars(history)["_tealtiger"] = (memory, Transcript())
    return kept[1]
