"""Read a rig file's TOML as people save it, and turn its tables into typed values with helpful errors."""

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
MAX_CHARACTERS = 2**20
_LONG_KEY = re.compile(r"""(?<![\w-])(?:(?:[\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*\.[ \t]*){32}""")
_QUOTE_IT = 'Text goes in quotes, plain straight ones, and so does a serial: serial = "012345678901".'
_NOT_KNOWN = re.compile(r"Object contains unknown field `(.*)`|Invalid enum value (.*)")
_TYPE_NAMES = {
    "`int`, got `float`": "a whole number, with no decimal point",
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
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise RigError(f"cannot be read ({error.strerror}). Check the path.") from error
    except UnicodeDecodeError as error:
        raise RigError("is not UTF-8 text. Save the file as UTF-8.") from error
    if len(text) > MAX_CHARACTERS:
        raise RigError(f"is over {MAX_CHARACTERS} characters, too large for a rig file. Check the path.")
    return text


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
        raise RigError(f"is not valid TOML: {error}: `{line}`. Retype that line. {_QUOTE_IT}") from error


def nearest(word: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    close = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.4)
    listed = f"Expected one of: {', '.join(choices)}." if choices else "Correct it, or remove it."
    return f"Did you mean `{close[0]}`? {listed}" if close else listed


def as_table(table: Any, where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise RigError(f"{where}: expected a table, as in [{where}], but got {table!r}.")
    return table


def known_keys(table: Any, where: str, known: Collection[str]) -> dict[str, Any]:
    for key in as_table(table, where):
        if key not in known:
            raise RigError(f"{where}.{key}: unknown key. {nearest(key, known)}".lstrip("."))
    return table


def keys_of(struct: type[msgspec.Struct]) -> set[str]:
    return set(struct.__struct_encode_fields__)


def convert(table: Any, struct: type[T], where: str) -> T:
    try:
        return msgspec.convert(table, struct)
    except msgspec.ValidationError as error:
        problem, _, inside = str(error).partition(" - at `$")
        where += inside.rstrip("`").replace("[...]", "")
        if wrong := _NOT_KNOWN.fullmatch(problem):
            what = f".{wrong[1]}: unknown key" if wrong[1] else f": {wrong[2]} is not allowed"
            hint = nearest(wrong[1] or wrong[2].strip("'"), _known_at(struct, inside))
            raise RigError(f"{where}{what}. {hint}") from error
        fix = f" {_QUOTE_IT}" if re.match(r"Expected `str( \| null)?`, got `(int|float)`", problem) else ""
        problem = problem.replace(" | null", "").replace("Object missing required field", "needs the key")
        for name, words in _TYPE_NAMES.items():
            problem = problem.replace(name, words)
        raise RigError(f"{where}: {problem.replace('Expected', 'expected').rstrip('.')}.{fix}") from error


def _known_at(struct: Any, path: str) -> list[str]:
    """The keys or the choices that belong at a path such as `.sim.faults[0]`, which msgspec does not list."""
    kinds: list[Any] = [inspect.type_info(struct)]
    for key in [*re.findall(r"\.(\w+)|\[.*?\]", path), None]:
        kinds = [each for kind in kinds for each in getattr(kind, "types", [kind])]
        if key:
            kinds = [f.type for kind in kinds for f in getattr(kind, "fields", ()) if f.encode_name == key]
        elif key is not None:
            kinds = [getattr(kind, "item_type", getattr(kind, "value_type", None)) for kind in kinds]
    names = [field.encode_name for kind in kinds for field in getattr(kind, "fields", ())]
    return names + [str(value) for kind in kinds for value in getattr(kind, "values", ())]
