"""Whatever can ask a device to move. A module here that defines an input's `kind` adds that kind."""

import importlib
import pkgutil
from functools import cache

from recorder.motion.sources.source import InputSource


@cache
def input_kinds() -> dict[str, type[InputSource]]:
    """The source for each kind of input driver."""
    modules = (importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    classes = (each for module in modules for each in vars(module).values() if isinstance(each, type))
    return {each.kind: each for each in classes if issubclass(each, InputSource) and "kind" in vars(each)}
