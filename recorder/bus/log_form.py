"""Messages as the raw log holds them: JSON, and a JSON Schema for each topic, which MCAP tools plot from."""

from typing import Any

import msgspec
from msgspec import inspect

from recorder.bus.messages import Input, Message, without_pictures

_JSON_TYPES = {inspect.IntType: "integer", inspect.FloatType: "number", inspect.BoolType: "boolean"}
_NUMBERS = {"type": "array", "items": {"type": "number"}}
_BYTES = {"type": "string", "contentEncoding": "base64"}


def to_log(message: Message) -> bytes:
    """The log keeps only a frame's header, since the dataset has its pictures."""
    if type(message) is Input:  # its reading's fields stand beside the others, where tools plot them
        fields = msgspec.to_builtins(message)
        reading = fields.pop("reading", {})
        return msgspec.json.encode(fields | reading)
    return msgspec.json.encode(without_pictures(message))


def log_schema(message: Message) -> bytes:
    """Describes the messages of this one's topic. It is spelt out, since viewers follow no `$ref`."""
    properties: dict[str, Any] = {"type": {"type": "string"}}
    for field in msgspec.structs.fields(message):
        properties[field.name] = _described(inspect.type_info(field.type))
    if isinstance(message, Input):
        del properties["reading"]
        properties |= {
            name: _like(value) for name, value in (msgspec.to_builtins(message.reading) or {}).items()
        }
    if values := getattr(message, "values", None):
        arrays = {name: _BYTES if isinstance(value, bytes) else _NUMBERS for name, value in values.items()}
        properties["values"] |= {"properties": arrays}
    return msgspec.json.encode({"type": "object", "properties": properties})


def _like(value: Any) -> Any:
    return _NUMBERS if isinstance(value, list | tuple) else _described(inspect.type_info(type(value)))


def _described(kind: inspect.Type) -> Any:
    if isinstance(kind, inspect.UnionType):  # a value of None is left out of the message
        return _described(kind.types[0])
    if isinstance(kind, inspect.CollectionType):
        return {"type": "array", "items": _described(kind.item_type)}
    if isinstance(kind, inspect.DictType):
        return {"type": "object"}
    return (
        _NUMBERS if isinstance(kind, inspect.TupleType) else {"type": _JSON_TYPES.get(type(kind), "string")}
    )
