"""What one source says of its arrays, with what the user has added."""

from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from recorder.export.matching.values import sample
from recorder.export.options import ExportOptions
from recorder.export.source import Source
from recorder.foreign.units import column_units
from recorder.schema.arrays import PICTURES, Declarations
from recorder.schema.episodes import Episode
from recorder.schema.episodes.pairing import SHIFT
from recorder.store.buffer import view_of
from recorder.store.pairing import shifts_of
from recorder.store.read.converted import Reading

MEANING = ("columns", "units", "frame", "absolute")


class Side:
    """A source's arrays by their names in the export. It keeps no buffer open, as there may be hundreds."""

    def __init__(self, source: Source, options: ExportOptions) -> None:
        self.source, self.path, buffer, units = source, source.path, source.buffer, options.units
        self.is_imported = "imported" in buffer.episodes[0].metadata
        self._origin = _origin(buffer.episodes[0])
        self.is_recorded = bool(buffer.quality)
        self.stored, self.stated = dict[str, Reading](), dict[str, Reading]()
        self._samples: dict[str, NDArray[np.float64]] = {}
        shifts = shifts_of(buffer, options.source_pairing)
        for name, key in source.names.items():
            # Pictures have no columns, and each episode of a depth camera has a scale of its own.
            if (declared := buffer.declarations[key]).role in PICTURES:
                continue
            attrs = dict(buffer[key].attrs)
            self.stored[name] = Reading(key, declared, dict(attrs))
            if (text := units.get(key) or units.get(name)) and not attrs.get("units"):
                attrs["units"] = column_units(key, text, declared.size)
                declared = replace(declared, units=tuple(attrs["units"]))
            if options.source_deltas and declared.role == "action":
                attrs.setdefault("absolute", False)
            is_lost = view_of(buffer).is_foreign and not attrs.get("absolute")  # a copy could not tell it
            if key in shifts and (shifts[key] != attrs.get(SHIFT, 0) or is_lost):
                attrs[SHIFT] = shifts[key]
            self.stated[name] = Reading(key, declared, attrs)

    @property
    def has_our_form(self) -> bool:
        """Of the imports, only a bag has, as it went through a rig file. Only those arrays state frames."""
        return not self.is_imported or any("frame" in each.attrs for each in self.stated.values())

    def meaning(self, name: str) -> dict[str, Any]:
        attrs = self.stated[name].attrs if name in self.stated else {}
        return {what: attrs[what] for what in MEANING if attrs.get(what)}

    def is_plainly_like(self, other: "Side", name: str) -> bool:
        """Whether both arrays have one origin and one meaning, so that they need no units."""
        own, others = ([side.stated[name].attrs.get(what) for what in MEANING] for side in (self, other))
        return bool(self._origin) and self._origin == other._origin and own == others

    @cached_property
    def state_names(self) -> list[str]:
        """Of the arrays that measure the action's parts."""
        declared = Declarations({name: each.declared for name, each in self.stated.items()})
        return declared.state_keys() if declared.action_space.parts else []

    def sample(self, name: str) -> NDArray[np.float64]:
        if name not in self._samples:
            self._samples[name] = sample(self.source.buffer, self.stated[name].key)
        return self._samples[name]


def _origin(episode: Episode) -> tuple[Any, ...]:
    """An import's format, with a bag's devices or else the place that it came from.

    The kind of robot would not do, since LeRobot records one SO-101 in degrees and another from -100 to 100.
    """
    if not isinstance(imported := episode.metadata.get("imported"), dict):
        return ()
    known = episode.settings or imported.get("source")
    return (imported.get("format"), known) if known else ()
