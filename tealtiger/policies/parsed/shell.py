"""`commands`: whether a POSIX shell script runs only listed commands.

tree-sitter gives the structure, but it splits words and lines more loosely than a shell does: it takes
a new line that starts with a backslash for one more argument. So each word that it finds, and each gap
between two, must also have a form that leaves a shell no other reading.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from functools import lru_cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from tealtiger.policies.parsed import Refused, check_size

MAX_LENGTH = 20_000
MAX_DEPTH = 32

_BASH = Language(tree_sitter_bash.language())
_GROUPS = {"program", "list", "pipeline", "subshell", "redirected_statement", "command"}
_GROUPS |= {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_WORDS = {"command_name", "word", "number", "string", "raw_string", "concatenation", "brace_expression"}
_SEPARATORS = {";", "&", "&&", "||", "|", "|&", "(", ")"}
_REDIRECTS = {"<", ">", ">>", ">|", "&>", "&>>", ">&", "<&", ">&-", "<&-", "<<<", "<<", "<<-"}
_OTHERS = {"comment", "file_descriptor", "heredoc_start", "heredoc_body", "heredoc_end"}
_WORD = re.compile(
    rb"""(?!\#)(?: [^\s'"\\$`;&|<>()] | \\[^\n] | '[^']*' | \$\Z
    | "(?: [^"\\$`] | \\[^\n] | \$(?=["\s]) )*+" )++""",
    re.VERBOSE,
)
_GAP = re.compile(rb"(?:[ \t\n](?:\\\n)*+)*+")
_EXPANDS = re.compile(r"[*?\[{~]")
_UNCLEAR = "shells may read it in different ways"
_NOT_KNOWN = "it has a variable, a substitution or a construct whose effect is not known in advance"


def check(script: str, commands: Sequence[str]) -> None:
    allowed = [allowed_command(command) for command in commands]
    for written in _commands(script):
        words = tuple(map(_unquoted, written))
        if not any(words[: len(start)] == start for start in allowed):
            raise Refused("it runs a command that is not allowed")
        # With -v, these two of bash's own commands set a variable or evaluate its subscript.
        if words[0] in ("printf", "test") and any(re.match(r"-v|-?[*?\[{]", word) for word in words):
            raise Refused(_NOT_KNOWN)


@lru_cache(maxsize=4096)
def allowed_command(entry: str) -> tuple[str, ...]:
    """An item of `commands`, as the words that a command must start with."""
    try:
        (written,) = _commands(entry)
    except ValueError:
        written = []
    if not written or " ".join(written).split() != entry.split() or _EXPANDS.search(entry):
        raise ValueError(
            f"{entry!r:.80} is not the start of one command. Write plain words, such as 'git status'."
            " Any arguments may follow them, so no wildcard is needed."
        )
    return tuple(map(_unquoted, written))


def _unquoted(word: str) -> str:
    return "".join(shlex.split(word)) if re.search(r"""['"\\]""", word) else word


def _commands(script: str) -> list[list[str]]:
    """The words of each simple command, as written."""
    check_size(script, MAX_LENGTH)
    if re.search(r"[\x00-\x08\x0b-\x1f\x7f]", script):
        raise Refused("it holds a control character")
    source = script.encode()
    root = Parser(_BASH).parse(source).root_node
    if root.has_error:
        raise Refused("it cannot be parsed")
    commands: list[list[str]] = [[]]
    redirect, may_go_on = "", True
    for kind, text in _tokens(source, root):
        if redirect:
            _check_redirect(redirect, kind, text)
            redirect = ""
        elif kind in _SEPARATORS:
            commands.append([])
            may_go_on = True
        elif kind in _REDIRECTS:
            redirect = "" if kind.endswith("&-") else kind
            may_go_on &= not kind.startswith("&")  # To sh, the & of &> ends the command.
        elif kind in _WORDS and may_go_on:
            commands[-1].append(text)
        elif kind != "file_descriptor" or text not in ("0", "1", "2"):
            raise Refused(_UNCLEAR)
    return [words for words in commands if words]


def _check_redirect(operator: str, kind: str, target: str) -> None:
    if kind not in _WORDS and kind != "heredoc_start":
        raise Refused(_UNCLEAR)
    name = _unquoted(target)
    if operator == "<":
        if _EXPANDS.search(name) or name.startswith(("/dev/tcp", "/dev/udp")):
            raise Refused("it takes input from the network, or from a file that is not known in advance")
    elif not operator.startswith("<<") and name not in (
        ("0", "1", "2") if operator[-1] == "&" else ("/dev/null",)
    ):
        raise Refused("it has a redirection that writes")


def _tokens(source: bytes, root: Node) -> Iterator[tuple[str, str]]:
    """Each word and operator, with its kind. The end of a line counts as a semicolon."""
    position, previous, last = 0, ";", b""
    document: tuple[bytes, bool] | None = None
    for node in _leaves(root):
        kind, gap, text = node.type, source[position : node.start_byte], node.text or b""
        if kind == "heredoc_body":
            continue
        if kind == "heredoc_end" and document:
            _check_document(source, position, node.end_byte, *document)
            document = None
            yield ";", ""
        else:
            ends_line = b"\n" in gap.replace(b"\\\n", b"")
            if not _GAP.fullmatch(gap) or (ends_line and document) or _runs_on(previous, last, gap, kind):
                raise Refused(_UNCLEAR)
            if kind in _WORDS and not _WORD.fullmatch(text):
                raise Refused(_NOT_KNOWN)
            if ends_line:
                yield ";", ""
            if kind == "heredoc_start":
                document = (b"" if document else text, previous == "<<-")
            if kind != "comment":
                yield kind, text.decode()
        position, previous, last = node.end_byte, kind, text
    if document or source[position:].strip():
        raise Refused(_UNCLEAR)


def _runs_on(previous: str, last: bytes, gap: bytes, kind: str) -> bool:
    """Whether a shell would read two tokens as one, as it does `a#b`, `((` and `{PATH}>`."""
    if gap:
        return False
    if previous in _SEPARATORS:
        return previous == kind == "(" or (previous == "&" and kind in _REDIRECTS)
    if previous in _REDIRECTS:
        return kind not in _WORDS | {"heredoc_start"} and not (
            previous.endswith("&-") and kind in _SEPARATORS
        )
    return kind == "(" or not (kind in _SEPARATORS or (kind in _REDIRECTS and not last.endswith(b"}")))


def _check_document(source: bytes, start: int, end: int, opener: bytes, strips_tabs: bool) -> None:
    """A here-document must end where a shell ends it, and hold nothing that a shell expands."""
    if not (named := re.fullmatch(rb"""(['"]?)(\w+)\1""", opener)):
        raise Refused(_UNCLEAR)
    last_line = re.compile(rb"\n%b%b$" % (rb"\t*" * strips_tabs, named[2]), re.MULTILINE)
    found = last_line.search(source, start)
    if not found or found.end() != end or not re.match(rb"[ \t]*\n", source[start:end]):
        raise Refused(_UNCLEAR)
    if not named[1] and re.search(rb"[$`\\]", source[start:end]):
        raise Refused(_NOT_KNOWN)


def _leaves(root: Node) -> Iterator[Node]:
    pending = [(root, 0)]
    while pending:
        node, depth = pending.pop()
        if node.type in _GROUPS:
            depth += node.type == "subshell"
            if depth > MAX_DEPTH:
                raise Refused(f"it is nested more than {MAX_DEPTH} levels deep")
            pending += [(child, depth) for child in reversed(node.children)]
        elif any(node.type in kinds for kinds in (_WORDS, _SEPARATORS, _REDIRECTS, _OTHERS)):
            yield node
        else:
            raise Refused(_NOT_KNOWN)
