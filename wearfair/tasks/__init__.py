"""Every question that a node will answer. A class in any module of this package is installed by its name."""

import importlib
import pkgutil

from wearfair.tasks.base import TASKS

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["TASKS"]
