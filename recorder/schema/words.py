"""The form in which text is shown and stored, all over the program."""

import re
import unicodedata
from typing import Any

_UNSEEN = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))  # not the joiners, which tell words apart
_ADDRESS = re.compile(
    r"""
    ( :// | \b(?:https?|s3)://? )  # a Path has made one slash of the two
    (?: [^\s/?#]*@ | [^\s/?#:\[]+ : (?!\d+/) [^\s?#]*@ )?  # an unquoted key may hold a slash
    ( [^\s?#]* )
    (?: [?#] \S*? (?= [.,:;'")]* (?:\s|$) ) )?  # the sentence keeps its punctuation
    """,
    re.VERBOSE,
)
_LINK = re.compile(r"::(?=\w+://)")  # between the addresses of one of fsspec's chains


def count(n: int, noun: str) -> str:
    return f"{n} {noun}{'' if n == 1 else 's'}"


def printable(text: str) -> str:
    """Escape newlines and terminal codes, which a task or a path may hold."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def tidy(name: str) -> str:
    """One spelling for the names that look alike: single spaces between words, and composed accents."""
    return unicodedata.normalize("NFC", " ".join(name.translate(_UNSEEN).split()))


def without_secrets(value: Any) -> Any:
    """Text, or lists and dicts of it, in which each address has lost its user, password and query."""
    if isinstance(value, dict):
        return {key: without_secrets(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(each) for each in value]
    if not isinstance(value, str):
        return value
    return "::".join(_ADDRESS.sub(r"\1\2", part) for part in _LINK.split(value))
