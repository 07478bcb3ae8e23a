"""The steps of a scenario. Each is a model of one line, and knows how to play it."""

from importlib import import_module
from pkgutil import iter_modules

from botpost.conformance.steps.base import STEPS, Step, parse

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = ["STEPS", "Step", "parse"]
