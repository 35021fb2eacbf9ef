"""What we know about the frameworks that applications use. No I/O.

To add one, add a module whose `FRAMEWORK` is a `Framework`. Lint imports them all, so none may load pika.
"""

from importlib import import_module
from pkgutil import iter_modules

from rabbit_setup._frameworks.base import Framework

_MODULES = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
FRAMEWORKS: list[Framework] = [module.FRAMEWORK for module in _MODULES if hasattr(module, "FRAMEWORK")]
