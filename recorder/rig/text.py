"""Read a rig file's TOML as people save it, and turn its tables into typed values with helpful errors."""

import codecs
import difflib
import re
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from recorder.schema.errors import UserError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

T = TypeVar("T")
MAX_BYTES = 2**20
_LONG_KEY = re.compile(r"""(?<![\w-])(?:(?:[\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*\.[ \t]*){32}""")
_QUOTE_IT = 'Put it in quotes, with any leading zero: serial = "012345678901".'
_TYPE_NAMES = {
    "`str`": "text in quotes",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a table",
}


class RigError(UserError):
    """A rig file cannot be used. The message names the key and the fix."""


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise RigError(f"cannot be read ({error.strerror}). Check the path.") from error
    if len(raw) > MAX_BYTES:
        raise RigError(f"is over {MAX_BYTES} bytes, too large for a rig file. Check the path.")
    try:
        text = raw.decode("utf-16" if raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw[: error.start].count(b"\n") + 1
        raise RigError(f"line {line} is not UTF-8 text. Save the file as UTF-8.") from error
    return re.sub("\r\n?", "\n", text)


def parse(text: str) -> dict[str, Any]:
    if _LONG_KEY.search(text):  # the parser's time and memory grow with the square of a key's parts
        raise RigError("has a key of over 32 dotted parts, so it is no rig file. Check the path.")
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise RigError("is nested too deeply to be a rig file.") from error
    except ValueError as error:
        where = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(where[1]) - 1].strip()[:120] if where else ""
        fix = "Correct that line."
        if re.match(r"\w+\s*=\s*0\d", line):
            fix = f"A number cannot start with 0. {_QUOTE_IT}"
        elif re.search("[\u2018\u2019\u201c\u201d\u00a0]", line):
            fix = "Retype its curly quotes or non-breaking spaces as plain ones."
        raise RigError(f"is not valid TOML: {error}: `{line}`. {fix}") from error


def nearest(word: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    close = difflib.get_close_matches(word, choices, n=1, cutoff=0.4)
    return (f"Did you mean `{close[0]}`? " if close else "") + f"Expected one of: {', '.join(choices)}."


def as_table(table: Any, where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise RigError(f"{where}: expected a table, as in [{where}], but got {table!r}.")
    return table


def spelt_as(key: str, known: Collection[str]) -> str | None:
    """The known key that is meant. Letter case matters only where two of them differ by nothing else."""
    return key if key in known else next((each for each in known if each.lower() == key.lower()), None)


def known_keys(table: Any, where: str, known: Collection[str]) -> dict[str, Any]:
    """The table with each key spelt as it is known. Any other key is refused."""
    spelt: dict[str, Any] = {}
    for key, value in as_table(table, where).items():
        path = f"{where}.{key}".lstrip(".")
        if (name := spelt_as(key, known)) is None:
            raise RigError(f"{path}: unknown key. {nearest(key.lower(), known)}")
        if name in spelt:
            raise RigError(f"{path}: given twice. Remove one.")
        spelt[name] = value
    return spelt


def keys_of(struct: type[msgspec.Struct]) -> set[str]:
    return set(struct.__struct_encode_fields__)


def convert(table: Any, struct: type[T], where: str) -> T:
    try:
        return msgspec.convert(_tidy(table, inspect.type_info(struct), where), struct)
    except msgspec.ValidationError as error:
        problem, _, inside = str(error).partition(" - at `$")
        fix = f" {_QUOTE_IT}" if re.match(r"Expected `str( \| null)?`, got `(int|float)`", problem) else ""
        problem = problem.replace(" | null", "").replace("Object missing required field", "needs the key")
        for name, words in _TYPE_NAMES.items():
            problem = problem.replace(name, words)
        problem = problem.replace("Expected", "expected").rstrip(".")
        raise RigError(f"{where}{inside.rstrip('`')}: {problem}.{fix}") from error


def _tidy(value: Any, kind: inspect.Type, where: str) -> Any:
    """Forgive a known key's letter case and `30.0` for 30, and name unknown keys and choices."""
    if isinstance(kind, inspect.UnionType):
        kinds = [each for each in kind.types if not isinstance(each, inspect.NoneType)]
        return _tidy(value, kinds[0], where) if len(kinds) == 1 else value
    if isinstance(kind, inspect.StructType):
        fields = {field.encode_name: field.type for field in kind.fields}
        return {k: _tidy(v, fields[k], f"{where}.{k}") for k, v in known_keys(value, where, fields).items()}
    if isinstance(kind, inspect.DictType):
        return {k: _tidy(v, kind.value_type, f"{where}.{k}") for k, v in as_table(value, where).items()}
    if isinstance(kind, inspect.CollectionType) and isinstance(value, list):
        return [_tidy(item, kind.item_type, f"{where}[{i}]") for i, item in enumerate(value)]
    if isinstance(kind, inspect.IntType) and isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(kind, inspect.LiteralType):
        choices = {str(choice): choice for choice in kind.values}
        if (word := spelt_as(str(value).strip(), choices)) is None:
            raise RigError(f"{where}: {value!r} is not allowed. {nearest(str(value).lower(), choices)}")
        return choices[word]
    return value
