"""Change values in a rig file, keeping its comments and layout."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Table

from recorder.rig.file import load_rig
from recorder.rig.text import RigError, read_text
from recorder.store.whole.bulk import replacing


def set_values(file: Path, values: Mapping[tuple[str, ...], Any]) -> None:
    """Keys are paths such as ("devices", "camera_0", "latency_s"). The file changes whole or not at all."""
    file = file.resolve()
    rig = load_rig(file, Path())
    document = tomlkit.parse(read_text(file))
    for path, value in values.items():
        if path[1] not in rig.devices:
            raise RigError(f"{file}: has no device `{path[1]}`. Is it the running daemon's rig file?")
        table: Any = document
        for key in path[:-1]:
            if key not in table:
                table[key] = tomlkit.inline_table()
            table = table[key]
        key = path[-1]
        if isinstance(value, dict) and not isinstance(table.get(key), Table):
            # On one line, since a new table could not follow a device that is itself written inline.
            value, fields = tomlkit.inline_table(), value
            value.update(fields)
        table[key] = value
    with replacing(file) as new:
        new.write_text(tomlkit.dumps(document), "utf-8")
        load_rig(new, Path())
