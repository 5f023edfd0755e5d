"""Copies of the motion modules with one check taken out, to show that the tests would notice."""

import importlib.util
import inspect
import sys
import types


def together(modules):
    return types.SimpleNamespace(
        **{name: value for module in modules for name, value in vars(module).items()}
    )


def mutated(monkeypatch, modules, old, new):
    """The modules are listed so that each imports only those before it."""
    sources, copies = [inspect.getsource(module) for module in modules], []
    assert any(old in source for source in sources)
    for module, source in zip(modules, sources, strict=True):
        copies.append(importlib.util.module_from_spec(module.__spec__))
        monkeypatch.setitem(sys.modules, module.__name__, copies[-1])
        exec(source.replace(old, new), vars(copies[-1]))
    return together(copies)
