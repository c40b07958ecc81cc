"""Turns an error into a cause that the store may hold: one without names, IDs, dates or paths."""

import os
import re
import signal
from collections.abc import Iterable

from pdlightning.console import printable
from pdlightning.inference.errors import UserError
from pdlightning.signals import Stopped

_LONGEST = 400
_GAP = "…"
_WORD = re.compile(r"[^\W\d_]+|\d+")
# Our own keys and metrics look like files.
_OUR_NAME = re.compile(
    r"(data|split|model|protocol|trainer|tracking|outputs|census|compression|ink|sbr)\.[a-z_]{2,}"
    r"(?<!\.png)(?<!\.jpg)(?<!\.jpeg)(?<!\.dcm)(?<!\.nii)(?<!\.csv)|(train|val|test)/[a-z_]+(?![\w./\\])"
)
_QUOTED = re.compile(r"""(?<!\w)(['"]).*?(\1(?!\w)|$)""")
# A path may hold spaces, so it may last until the end of its clause.
_PATH = re.compile(r"(?<!\S)(?!(train|val|test)/[a-z_]+[.,:;]?( |$))\S*[/\\].*?(?=: |[.;] |[.;]?$)")
_NUMBER = re.compile(r"\d{1,3}(\.\d+)?(e-?\d+)?%?")
_HARMLESS = {"train", "training", "val", "validation", "test", "testing", "data", "of", "in", "to", "the"}


class FinalError(UserError):
    """A failure that a resume would only repeat."""


def cause_for_store(error: BaseException, private: Iterable[str] = ()) -> str:
    """Says why a run ended. `private` are the names of its data's files and folders."""
    if isinstance(error, Stopped | KeyboardInterrupt):
        number = getattr(error, "signal_number", signal.SIGINT)
        return f"It was stopped by {'Ctrl-C' if number == signal.SIGINT else signal.Signals(number).name}."
    message = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    text = without_private(message, private)
    return text if isinstance(error, UserError) else f"{type(error).__name__}: {text}".removesuffix(": ")


def without_private(message: str, private: Iterable[str] = ()) -> str:
    """Returns a message's first line, with a gap for each word that may name a person or a file."""
    known = {word.casefold() for name in private for word in _WORD.findall(name)} - _HARMLESS
    known = {word for word in known if len(word) > 1 and not (word.isdigit() and len(word) < 3)}
    line = printable(" ".join(message.strip().partition("\n")[0][: 4 * _LONGEST].split()))
    tokens = _PATH.sub(_after_path, _QUOTED.sub(_GAP, line)).split()
    kept = []
    for before, token, after in zip([".", *tokens], tokens, [*tokens[1:], ""], strict=False):
        word = token.strip("()[]{}.,:;!?`")
        # A capital that only starts a sentence is no name, unless a name or a path goes on from it.
        starts_sentence = before[-1] in ".!?" and not (word == token and _is_name(after)) and "," not in token
        is_private = _is_private(word, known) or (_is_name(word) and not starts_sentence)
        kept.append(token.replace(word, _GAP) if word and is_private else token)
    text = re.sub(rf"{_GAP}(,? {_GAP})+", _GAP, " ".join(kept))
    return text if len(text) <= _LONGEST else text[:_LONGEST] + _GAP


def _after_path(clause: re.Match[str]) -> str:
    """Returns a gap, and the rest of the clause if a file's extension or the disk tells where that begins."""
    text = clause[0]
    if file := re.match(r".*[/\\][^/\\]*?\.\w{2,12}(?= [^/\\]*$)", text):
        return _GAP + text[file.end() :]
    ends = [space.start() for space in re.finditer(r" (?=[^/\\]*$)|$", text)]
    return _GAP + text[max((end for end in ends if os.path.lexists(text[:end])), default=len(text)) :]


def _is_name(word: str) -> bool:
    is_capitalised = len(word) > 1 and word[0].isupper() and word.istitle()
    return word.startswith(_GAP) or (is_capitalised and word not in ("Python", "Lightning"))


def _is_private(word: str, known: set[str]) -> bool:
    key, _, value = word.partition("=")
    if _OUR_NAME.fullmatch(key):
        return _is_private(value, known) or _is_name(value)
    if any(part.casefold() in known for part in _WORD.findall(word)):
        return True
    # What is neither a plain word nor a small number may be an ID, a date or a file's name.
    is_plain = re.fullmatch(r"[^\W\d_]*([-'’_][^\W\d_]+)*", word) and not re.search(
        r"[a-z][A-Z][a-z]+$(?<!Error)", word
    )
    return not (is_plain or _NUMBER.fullmatch(word))
