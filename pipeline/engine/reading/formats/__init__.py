"""One reader per format. A module in this package registers its reader by defining it."""

import pkgutil
from importlib import import_module

from pipeline.engine.reading.formats.base import READERS, Reader, open_sheets, unreadable

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

READABLE = tuple(suffix for reader in sorted(READERS, key=lambda r: not r.is_fallback) for suffix in reader.suffixes)

__all__ = ["READABLE", "READERS", "Reader", "open_sheets", "unreadable"]
