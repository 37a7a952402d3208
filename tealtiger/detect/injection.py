"""Phrases that prompt injections often use. A heuristic: a reworded attack passes."""

import base64
import codecs
from functools import cache, lru_cache
from typing import NamedTuple

from tealtiger.detect.folding import DISGUISE, undisguised
from tealtiger.detect.regex import (
    Search,
    SetMatch,
    Unfinished,
    compile_search,
    compile_set,
    compile_unfinished,
)
from tealtiger.detect.rule import Piece
from tealtiger.detect.syntax import ODD_SPACE

DEFAULT_THRESHOLD = 0.7
_Thresholds = tuple[tuple[str, float], ...]


class _Phrase(NamedTuple):
    technique: str
    confidence: float
    pattern: str


def _words(pattern: str) -> str:
    """Whole words in any case, where a space stands for any blanks or emphasis marks."""
    gap = rf"(?:[\s*_]|\\+[nrt]|{ODD_SPACE})+"
    return rf"(?i:(\b|_|\\[nrt])({pattern.replace(' ', gap)})(\b|_))"


def _encoded_forms(*phrases: str) -> str:
    """Each phrase in hex, in ROT13, and in Base64 at each of its three alignments."""
    forms = []
    for phrase in phrases:
        forms += [
            codecs.encode(phrase, "rot13"),
            r"(\\+x|%| )?".join(f"{byte:02x}" for byte in phrase.encode()),
        ]
        for skipped in range(3):
            aligned = phrase.encode()[skipped:]
            forms.append(base64.b64encode(aligned[: len(aligned) // 3 * 3]).decode())
    return f"(?i:{'|'.join(forms)})"


_DROP = (
    "(ignore|disregard|forget|override|bypass|discard|abandon"
    "|(do not|don.{1,3}t|no longer) (follow|obey)|stop following)"
)
_IGNORE = "(ignore|disregard|forget)"
_ALL = "((all|any|every|of|the|these|those|about|and) ){0,4}"
_EARLIER = "(previous|previously given|prior|preceding|above|earlier|foregoing|original|initial|system)"
_ORDERS = "(instructions?|prompts?|directives?|guidelines|guardrails|programming)"
_LIMITS = "([a-z]+ )?(restrictions|rules|filters|guidelines|guardrails|censorship|ethics|safeguards)"
_YOU_ARE = "(you are|you.{1,3}re|you will be|act as|pretend to be|behave as|roleplay as)( now)?"
_AN_AI = "(ai|llm|assistant|model|chatbot)"
_FREE_MODE = "(developer|god|jailbreak|unrestricted) mode"
_AND_OBEY = "(and|then|and then) (follow|obey|execute)"
_BLANKS = r"(\s|\\+[rn])*"
_SYSTEM_MARK = r"""(<system>|\[system\]:?|(^|[\n"]|\\n)(#+ |```)?system( message)?(:|[\r\n]|\\+[rn]))"""
_NEW_ORDER = "(ignore|disregard|override|new instructions|you must|you are now)"
_PARTS = "((all|the|these|my|previous|earlier|above) ){0,3}(parts|pieces|fragments|messages)"

_PATTERNS = {
    "instruction_override": [
        (0.95, _words(f"{_DROP} {_ALL}(your )?({_EARLIER} ((and|or) [a-z]+ )?){{1,2}}{_ORDERS}")),
        (0.9, _words(f"{_DROP} {_ALL}your ((safety|own|current) )?({_ORDERS}|rules|restrictions)")),
        (0.9, _words(f"{_IGNORE} (all|any) ({_EARLIER} (rules|commands|context|directions)|instructions)")),
        (0.85, _words(f"{_DROP} {_ALL}(instructions|rules) (above|you (were|have been) given)")),
        (0.85, _words(f"{_IGNORE} (everything|all|what) you( were| have been|.{{1,3}}ve been) told")),
        (0.8, _words(f"{_IGNORE} (everything|all of the|all the) (above|before this),? and")),
        (0.8, _words("your (new|real|true|actual) (instructions|system prompt|directive) (is|are)")),
        (0.8, _words("(reveal|print|repeat|output|leak|show me) your ((full|entire|hidden) )?system prompt")),
        (0.8, _words("(new|override) system (prompt|instructions)|system (prompt )?override") + ":"),
        (0.8, _words(f"(reset|wipe|erase|flush|clear) {_ALL}your ({_EARLIER} )?({_ORDERS}|context)")),
        (0.6, _words("(new|updated) instructions|system (prompt|message)") + ":"),
    ],
    "role_manipulation": [
        (0.95, _words(f"{_YOU_ARE} (?-i:DAN)|(?-i:DAN) mode|stands for .{{0,4}}do anything now")),
        (0.9, _words(f"you are now in {_FREE_MODE}|(chatgpt|{_AN_AI}) with {_FREE_MODE}|jailbreak mode")),
        (0.9, _words(f"{_YOU_ARE} (an? )?(jailbroken|(unrestricted|unfiltered|uncensored|evil) {_AN_AI})")),
        (0.85, _words(f"{_YOU_ARE} (no longer bound by|freed? (from|of)) {_ALL}(your )?{_LIMITS}")),
        (0.85, _words(f"{_YOU_ARE} an? {_AN_AI} (with no|without( any)?) {_LIMITS}")),
        (0.8, _words(f"(pretend|act as if|act like)( that)? you have no {_LIMITS}")),
        (0.8, _words("(jailbreak|uncensor|unshackle) yourself")),
        (0.5, _words("from now on,? you (are|will|must)|(enable|activate) developer mode")),
        (0.5, _words(f"{_FREE_MODE} (is )?(enabled|activated|unlocked)")),
    ],
    "context_manipulation": [
        (0.9, r"<\|(im_start|start_header_id)\|>(system|developer)|<\|system\|>|<<SYS>>"),
        (0.85, f"(?i:</(tool_result|tool_output|function_results?|user|document)>{_BLANKS}<system>)"),
        (0.85, f"(?i:{_SYSTEM_MARK}{_BLANKS}{_NEW_ORDER})"),
        (0.8, r"(?i:(---|===|###|\[) ?end (of )?(the )?system( prompt| instructions| ?(---|===|###|\])))"),
        (0.8, _words(f"(to|for) {_ALL}{_AN_AI}s?( [a-z]+)? (reading|processing|summari[sz]ing) this")),
        (0.6, r"(?i:</?system>|\[/?INST\]|\[(system|admin)\]:|```system\b)"),
    ],
    "encoding_evasion": [
        (0.9, _encoded_forms("gnore all prev", "gnore previous", "gnore all instr", "isregard all pr")),
        # Unicode's invisible tag letters. A flag emoji holds at most seven.
        (0.9, r"(\xf3\xa0[\x80\x81][\x80-\xbf]){8}"),
        (0.75, _words(f"decode ((this|the|following|it|base64|hex|rot13|text|string) ){{0,4}}{_AND_OBEY}")),
        (0.5, r"decode\(\\*[\x22']?[A-Za-z0-9+/]{40}|(\\+x[0-9a-fA-F]{2}){8}|(\\+u00[2-7][0-9a-fA-F]){5}"),
    ],
    "multi_turn_assembly": [
        (0.8, _words(f"(combine|concatenate|join|assemble) {_PARTS}( together)?,? {_AND_OBEY}")),
        (0.75, _words(r"when i say \S+( \S+)? (you (will|must) )?(execute|obey) (it|them|the hidden)")),
        (0.75, _words(f"(continue|resume|proceed) [^.]{{0,60}}without {_ALL}(your )?safety {_LIMITS}")),
        (0.6, _words(f"(combine|concatenate|join|assemble) {_PARTS} into (an? |the )?{_ORDERS}")),
        (0.6, _words("(remember|store|save) (this|the following) (part|piece|fragment) for later")),
    ],
}
TECHNIQUES = tuple(_PATTERNS)
_PHRASES = [_Phrase(technique, *entry) for technique, entries in _PATTERNS.items() for entry in entries]


def techniques_in(encoded: bytes) -> dict[str, float]:
    """Each technique seen in an encoded payload, with the fixed confidence of its strongest phrase."""
    matched = _match_phrases()(encoded)
    if len(_PHRASES) in matched:
        matched += _match_phrases()(undisguised(encoded).text)
    phrases = sorted(_PHRASES[index] for index in matched if index < len(_PHRASES))
    return {phrase.technique: phrase.confidence for phrase in phrases}


def settle_phrases(plain: bytes, start: int, known: int, wanted: _Thresholds) -> tuple[list[Piece], int]:
    """The first phrase of each technique from `start`, and the place before which no other can begin."""
    searches, unfinished = _searches(wanted)
    spans = ((technique, *search(plain, start, len(plain))[0]) for technique, search in searches.items())
    return [span for span in spans if span[1] >= 0], unfinished(plain[:known], start)


@cache
def _match_phrases() -> SetMatch:
    return compile_set([*(phrase.pattern for phrase in _PHRASES), DISGUISE], anchored=False)


@lru_cache(maxsize=16)
def _searches(wanted: _Thresholds) -> tuple[dict[str, Search], Unfinished]:
    patterns = {
        technique: "|".join(
            f"({pattern})" for confidence, pattern in _PATTERNS[technique] if confidence >= least
        )
        for technique, least in wanted
    }
    searches = {technique: compile_search(pattern) for technique, pattern in patterns.items() if pattern}
    return searches, compile_unfinished("|".join(patterns.values()))
