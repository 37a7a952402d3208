"""The names under which agents are judged and recorded."""

from hashlib import sha256

from tealtiger.names import check_name

_KEPT_CHARACTERS = 64


def valid_name(name: object) -> str:
    """The name itself if the guard accepts it, and otherwise a stand-in that is the same in every process.

    AG2 accepts names that the guard does not, such as an empty one, or "*", which means every agent.
    """
    try:
        if name != "*":
            return check_name("name", name)
    except ValueError:
        pass
    readable = str(name)[:_KEPT_CHARACTERS].encode(errors="replace").decode().replace("*", "")
    return f"{readable or 'unnamed'}-{sha256(ascii(name).encode()).hexdigest()[:12]}"
