"""Which tests run in real time: those that read the clock or sleep, even through a fixture or a helper."""

import functools
import inspect
import re
import types

_CLOCK = {"sleep", "monotonic", "monotonic_ns", "perf_counter"}
# A script that does so, or a command that starts drivers by itself.
_TEXT = re.compile(r"\btime\.(sleep|monotonic)|\A(demo|doctor|init|calibrate)\Z")
# The rest of the product either has no deadline or can be handed a clock.
_FOLLOWED = ("test", "tools.", "recorder_drivers", "recorder.client", "recorder.device.contract")


def _codes(code):
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _codes(inner)


@functools.cache
def _used_by(function):
    """The names in a function, and whatever they and its constants stand for."""
    codes = list(_codes(function.__code__))
    names = {name for code in codes for name in code.co_names}
    known = [function.__globals__[name] for name in names & function.__globals__.keys()]
    members = [vars(each)[name] for each in filter(inspect.ismodule, known) for name in names & {*vars(each)}]
    enclosed = inspect.getclosurevars(function).nonlocals if function.__closure__ else {}
    return names, [*known, *members, *enclosed.values(), *(code.co_consts for code in codes)]


def _reaches_clock(thing, seen):
    if isinstance(thing, str):
        return bool(_TEXT.search(thing))
    if id(thing) in seen:
        return False
    seen[id(thing)] = thing
    is_code = inspect.isclass(thing) or inspect.isfunction(thing)
    if isinstance(thing, list | tuple | dict):
        parts = thing.values() if isinstance(thing, dict) else thing
    elif isinstance(thing, functools.partial | types.MethodType):
        parts = [thing.func if isinstance(thing, functools.partial) else thing.__func__]
    elif not (is_code and (thing.__module__ or "").startswith(_FOLLOWED)):
        return False
    elif inspect.isclass(thing):
        parts = [*thing.__bases__, *filter(callable, vars(thing).values())]
    else:
        names, parts = _used_by(inspect.unwrap(thing))
        if names & _CLOCK:
            return True
    return any(_reaches_clock(part, seen) for part in parts)


def runs_in_real_time(item):
    fixtures = [each.func for named in item._fixtureinfo.name2fixturedefs.values() for each in named]
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return _reaches_clock([item.function, item.cls, *fixtures, *parameters], {})
