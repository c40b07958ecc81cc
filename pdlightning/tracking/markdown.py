"""Markdown as MLflow's UI renders it."""

import re

# Its renderer knows few backslash escapes, and makes links of URLs and @names, and pictures of :words:.
_ACTIVE = re.compile(
    r"[\\`*\[\]<>|&$~#@!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]|(?<=\d)\.(?= )", re.I
)


def as_markdown(text: object) -> str:
    """Returns a user's text as one line of Markdown that shows just that text."""
    return _ACTIVE.sub(lambda found: f"&#{ord(found[0])};", " ".join(str(text).split()))
