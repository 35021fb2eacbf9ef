"""A module per topic. docs/reference/lint.md has an entry for each rule."""

import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib import import_module

from rabbit_setup._lint.registry import Rule, registered


@cache
def all_rules() -> Mapping[str, Rule]:
    """Those that files can answer. Every module here is picked up."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return {rule.id: rule for rule in sorted(registered(needs_broker=False), key=lambda rule: rule.id)}
