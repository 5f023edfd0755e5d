"""Decide, field by field, which side's label counts. No I/O."""

from collections.abc import Iterable

from recorder.store import NO_FACTS, Facts


def changed_since(agreed: Facts, ours: Facts) -> Facts:
    return {name: value for name, value in ours.items() if agreed.get(name) != value}


def never_seen(history: Iterable[Facts], ours: Facts) -> Facts:
    """With no record of what was agreed, a value that the archive once had is taken to be out of date."""
    history = [NO_FACTS, *history]
    return {
        name: value for name, value in ours.items() if all(each.get(name, ...) != value for each in history)
    }


def as_pulled(theirs: Facts) -> Facts:
    """A pull takes no episode away, so one that was discarded becomes excluded."""
    known = {name: theirs[name] for name in NO_FACTS}
    return known | {"excluded": theirs["excluded"] or theirs["discarded"], "discarded": False}


def to_take(agreed: Facts, ours: Facts, theirs: Facts) -> Facts:
    """Their changes, but for the fields in which we have a change that is not sent yet."""
    unsent = changed_since(agreed, ours)
    return {name: value for name, value in changed_since(ours, theirs).items() if name not in unsent}
