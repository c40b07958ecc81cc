"""A run's description in the UI. pdlightning rewrites its own part, and keeps whatever a user has typed."""

import re
from collections.abc import Mapping

from pdlightning.caveats import MEANINGS

NOTE = "mlflow.note.content"
OWN_NOTE = "pdlightning.note"  # the part of it that pdlightning wrote last
_LONGEST_TAG = 8000
_BREAK = "\n\n"
# What earlier versions wrote, without a record of it.
_EARLIER_NOTE = re.compile(
    r"Test set, \d+ samples from .*? The most common class has a share of \d\.\d{3}\."
    r"( (This result is at chance|The test subjects are too few)[^.]*\.)?"
    rf"( ({'|'.join(map(re.escape, MEANINGS.values()))}))*"
)


def note_tags(tags: Mapping[str, str], paragraphs: list[str]) -> dict[str, str]:
    """Returns the tags that make these paragraphs our part of the description. Any that don't fit go."""
    typed = tags.get(NOTE, "")
    for paragraph in own_paragraphs(tags):
        typed = _without(typed, paragraph)
    kept = list(filter(None, [typed.lstrip("\n").rstrip()]))
    own = list(filter(None, paragraphs))
    while own and len(_BREAK.join(kept + own)) > _LONGEST_TAG:
        own.pop()
    return {NOTE: _BREAK.join(kept + own), OWN_NOTE: _BREAK.join(own)}


def own_paragraphs(tags: Mapping[str, str]) -> list[str]:
    """Returns our part of a run's description."""
    earlier = _EARLIER_NOTE.search(tags.get(NOTE, ""))
    return list(filter(None, tags.get(OWN_NOTE, earlier[0] if earlier else "").split(_BREAK)))


def _without(text: str, paragraph: str) -> str:
    """Removes the last copy, since ours follow the user's text."""
    before, found, after = text.rpartition(paragraph)
    return _BREAK.join(filter(None, [before.rstrip(), after.lstrip(" ").lstrip("\n")])) if found else text
