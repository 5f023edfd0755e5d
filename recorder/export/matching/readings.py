"""Decide how each source is to be read beside the others, or ask what only the user knows."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from recorder.export.matching.columns import changes_nothing, columns_for, side_by_side
from recorder.export.matching.sides import MEANING, Side
from recorder.export.matching.values import other_place, other_scale
from recorder.export.options import ExportOptions
from recorder.export.source import Source
from recorder.foreign.units import units_text
from recorder.schema.arrays import SIGNALS, Declaration
from recorder.schema.episodes.pairing import SHIFT
from recorder.schema.errors import ExportError
from recorder.store.buffer import converted
from recorder.store.read.converted import Reading

_MEASURED = ("action", *SIGNALS)  # the roles whose units a policy depends on


def match_sources(sources: Sequence[Source], options: ExportOptions) -> list[str]:
    """From now on, the sources' arrays of one name mean the same, or else they say how they differ.

    Returns the notes for the user.
    """
    sides = [Side(source, options) for source in sources if source.buffer.n_episodes]
    known = {each for side in sides for name, array in side.stated.items() for each in (name, array.key)}
    if unknown := sorted(options.units.keys() - known):
        raise ExportError(f"Units were given for {unknown[0]}, but the keys are: {', '.join(sorted(known))}.")
    # A recording's form comes first, since that is the one in which a policy runs on the rig.
    lenders = sorted(sides, key=lambda side: (not side.has_our_form, not side.is_recorded, side.is_imported))
    matches = [_Match(side, lenders, options.keys) for side in sides]
    for side, readings in zip(sides, [each.run() for each in matches], strict=True):
        side.source.read_as(readings)
    return list(dict.fromkeys(note for each in matches for note in each.notes))


@dataclass
class _Match:
    """Brings one side to the form of the first lender that says what an array holds."""

    side: Side
    lenders: Sequence[Side]
    keys: Collection[str] | None
    notes: list[str] = field(default_factory=list)
    readings: dict[str, Reading] = field(default_factory=dict)  # by name
    to_check: dict[str, Side] = field(default_factory=dict)  # by name, its lender
    to_ask: dict[str, tuple[Side, str]] = field(default_factory=dict)  # by key, its lender and their units

    def run(self) -> list[Reading]:
        side, self.readings = self.side, dict(self.side.stated)
        for name in side.stated:
            self._check_deltas(name)
            stating = [each for each in self.lenders if each.meaning(name)]
            lender = next((each for each in stating if "units" in each.meaning(name)), None)
            if (lender := lender or next(iter(stating), side)) is not side and self._fits(name, lender):
                self._take(name, lender)
        self._split_state()
        self._ask()
        self._ask_where_none_states()
        self._delay()
        changed = [each for name, each in self.readings.items() if each != side.stored.get(name)]
        self._check(changed)
        return changed

    def _is_chosen(self, name: str, side: Side) -> bool:
        return self.keys is None or name in self.keys or side.stated[name].key in self.keys

    def _check_deltas(self, name: str) -> None:
        """Deltas and targets can have the same columns, units and size, so only a statement tells."""
        side, absolute = self.side, self.side.stated[name].attrs.get("absolute")
        having = (each for each in self.lenders if name in each.stated)
        other = next((each for each in having if each.stated[name].attrs.get("absolute") is False), None)
        if other is None or absolute is False or not self._is_chosen(name, side):
            return
        what = f"{name} in {other.path} holds changes (deltas), and {side.path}"
        apart = "use the two apart, or leave it out with --keys."
        if absolute:
            raise ExportError(f"{what} has absolute targets.", fix=f"Nothing converts them, so {apart}")
        raise ExportError(
            f"{what} does not say whether its own does.",
            fix=f"If it does, give --source-deltas (in Python, source_deltas=True). If not, {apart}",
        )

    def _fits(self, name: str, lender: Side) -> bool:
        own, lent = self.side.stated[name].declared, lender.stated[name].declared
        is_vague = own.guessed or (self.side.is_imported and own.role in ("state", "numbers"))
        same_shape = own.shape == lent.shape or (self.side.is_imported and own.size == lent.size == 1)
        return same_shape and (is_vague or own.role == lent.role)

    def _take(self, name: str, lender: Side) -> None:
        side, lent = self.side, lender.stated[name]
        own, meaning, wanted = side.stated[name], side.meaning(name), lender.meaning(name)
        if not side.is_imported and not meaning:  # a script's, which has no way to say
            self.readings[name] = _as_lent(own, lent)
            self.to_check |= {name: lender} if self._is_chosen(name, side) else {}
        elif lent.declared.role not in _MEASURED:
            if side.is_imported and lent.declared.role != "clock":
                self.readings[name] = _as_lent(own, lent)
        elif not self._is_chosen(name, side):
            return
        elif not side.has_our_form or (side.is_imported and "units" not in meaning):
            same_names = {*own.declared.column_names} == {*lent.declared.column_names}
            if "units" in wanted or same_names or not own.declared.columns:
                self._convert(name, lender, [name])
        elif "units" in meaning and [w for w in MEANING if meaning.get(w) != wanted.get(w)] == ["units"]:
            self._convert(name, lender, [name])

    def _split_state(self) -> None:
        """An import has one array for what a recording keeps in several, such as joints and a gripper."""
        side, lender = self.side, next((each for each in self.lenders if each.state_names), self.side)
        if not side.is_imported or not (names := lender.state_names) or side.stated.keys() & names:
            return
        size = sum(lender.stated[name].declared.size for name in names)
        states = [name for name, each in side.stated.items() if each.declared.role == "state"]
        fitting = [name for name in states if side.stated[name].declared.shape == (size,)]
        is_wanted = any(self._is_chosen(name, lender) for name in names)
        if len(fitting) == 1 and fitting[0] not in lender.stated and is_wanted:
            self._convert(fitting[0], lender, names)

    def _convert(self, name: str, lender: Side, names: list[str]) -> None:
        """One of this side's arrays becomes these of the lender."""
        own, lent = self.side.stated[name], [lender.stated[each] for each in names]
        wanted = side_by_side([each.declared for each in lent])
        if wanted.units and not own.declared.units:
            self.to_ask[own.key] = lender, units_text(wanted.column_units)
            return
        try:
            columns = columns_for(own.declared, wanted)
        except ValueError as error:
            raise self._refusal(name, lender, str(error)) from error
        del self.readings[name]
        for new, each, stop in zip(names, lent, np.cumsum([a.declared.size for a in lent]), strict=True):
            part = columns[stop - each.declared.size : stop]
            reading = _as_lent(own, each, is_exact=False) if new == name else replace(each, key=own.key)
            is_same = len(lent) == 1 and changes_nothing(part)
            self.readings[new], self.to_check[new] = replace(reading, columns=() if is_same else part), lender
        if not wanted.units:
            self.notes.append(f"No source states the units of {name}, so they are taken to be the same.")
        elif names != [name] or not changes_nothing(columns) or own.declared.columns != wanted.columns:
            old, new_columns = (_with_units(each) for each in (own.declared, wanted))
            ways = ", ".join(
                f"{old[at]} as {to}" for (at, _, _), to in zip(columns, new_columns, strict=True)
            )
            self.notes.append(f"{self.side.path}: {own.key} is read as {' and '.join(names)}, with {ways}.")

    def _ask(self) -> None:
        if not self.to_ask:
            return
        lender, answers = next(iter(self.to_ask.values()))[0], {k: u for k, (_, u) in self.to_ask.items()}
        options = " ".join(f"--units {shlex.quote(f'{key}={units}')}" for key, units in answers.items())
        raise ExportError(
            f"{self.side.path} does not state the units of {' and '.join(answers)}, and {lender.path} does.",
            fix=f"If they are the same, give {options} (in Python, units={answers}). If not, write its own "
            "in their place, such as deg, mm or 0 closed to 100 open, and they are converted.",
        )

    def _ask_where_none_states(self) -> None:
        """The size of the values cannot tell degrees from LeRobot's -100 to 100, nor which end is closed."""
        side, doubted = self.side, dict[str, Side]()
        for name, own in side.stated.items() if side.is_imported else ():
            having = [each for each in self.lenders if name in each.stated]
            is_stated = any("units" in each.meaning(name) for each in having)
            if own.declared.role in _MEASURED and self._is_chosen(name, side) and not is_stated:
                fitting = (each for each in having if each is not side and self._fits(name, each))
                if other := next((each for each in fitting if not side.is_plainly_like(each, name)), None):
                    doubted[name] = other
        if doubted:
            options = " ".join(f"--units {shlex.quote(f'{name}=UNITS')}" for name in doubted)
            raise ExportError(
                f"Neither {side.path} nor {next(iter(doubted.values())).path} states the units of "
                f"{' and '.join(doubted)}, and even one kind of robot is recorded in several.",
                fix=f"If they have the same, give {options} (in Python, units="
                f"{dict.fromkeys(doubted, 'UNITS')}), with such UNITS as rad, or 5*deg,0 closed to 100 open. "
                "If not, import each again with its own --units, and they are converted.",
            )

    def _delay(self) -> None:
        """Beside a recording, each action and reward must be in the row that it led to."""
        for name, own in self.readings.items():
            others = (each.stated[name].attrs.get(SHIFT) for each in self.lenders if name in each.stated)
            if own.attrs.get(SHIFT) == 1 and not all(others):
                attrs = {what: value for what, value in own.attrs.items() if what != SHIFT}
                self.readings[name] = replace(own, attrs=attrs, is_delayed=True)
                note = f"{self.side.path}: each {name} moved to the next row, where a recording has it."
                self.notes += [note] * self._is_chosen(name, self.side)

    def _check(self, changed: list[Reading]) -> None:
        usual = {name: lender.sample(name) for name, lender in self.to_check.items()}
        if not usual:
            return
        buffer, both_ways = converted(self.side.source.buffer, changed), self.side.is_imported
        for name, lender in self.to_check.items():
            key = self.readings[name].declared.key
            why = other_scale(buffer, key, usual[name], both_ways=both_ways)
            if why := why or other_place(buffer, key, usual[name]):
                raise self._refusal(name, lender, why)
        if borrowed := [name for name in usual if not self.side.is_imported and not self.side.meaning(name)]:
            self.notes.append(
                f"{self.side.path} does not say what {', '.join(borrowed)} hold, so they have the columns "
                f"and units of {self.to_check[borrowed[0]].path}."
            )

    def _refusal(self, name: str, lender: Side, why: str) -> ExportError:
        return ExportError(
            f"{name} in {self.side.path} cannot mean what it does in {lender.path}: {why}.",
            fix="If only its units differ, state them with --units, here or when you import it. Otherwise "
            f"bring it to the columns that `recorder inspect --json` gives for {lender.path}, or leave it "
            "out with --keys.",
        )


def _with_units(declared: Declaration) -> list[str]:
    return [
        f"{name} ({unit})" for name, unit in zip(declared.column_names, declared.column_units, strict=True)
    ]


def _as_lent(own: Reading, lent: Reading, *, is_exact: bool = True) -> Reading:
    """With the lender's meaning. Values that are to stay exact are never given a narrower type."""
    dtype = lent.declared.dtype
    if not np.can_cast(own.declared.dtype, dtype) and (is_exact or np.dtype(dtype).kind != "f"):
        dtype = own.declared.dtype if is_exact else "float64"
    attrs = {what: value for what, value in own.attrs.items() if what not in MEANING}
    attrs |= {what: lent.attrs[what] for what in MEANING if what in lent.attrs}
    return Reading(own.key, msgspec.structs.replace(lent.declared, key=own.key, dtype=dtype), attrs)
