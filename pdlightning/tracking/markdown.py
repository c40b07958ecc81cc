"""Markdown as MLflow's UI renders it."""

import re

# Its renderer knows few backslash escapes, and makes links of URLs and @names, and pictures of :words:.
_ACTIVE = re.compile(
    r"(?P<interval>\[[-\d.]+, [-\d.]+\](?! ?[(\[:]))"  # harmless, and easier to edit as it is
    r"|[\\`*\[\]<>|&$~#@!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|www\.|^[-+=]|^\d+[.)](?= |$)",
    re.IGNORECASE,
)


def as_markdown(text: object) -> str:
    """Returns a user's text as one line of Markdown that shows just that text."""
    return _ACTIVE.sub(_escaped, " ".join(str(text).split()))


def _escaped(found: re.Match[str]) -> str:
    return found["interval"] or f"{found[0][:-1]}&#{ord(found[0][-1])};"
