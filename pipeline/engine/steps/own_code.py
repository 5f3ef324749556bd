"""What can be known of a function in a declaration without calling it."""

import inspect
from collections.abc import Callable, Collection
from pathlib import Path

from pipeline.hashing import digest
from pipeline.model.declaration.tables import Derived


def parameters_of(derived: Derived, known: Collection[str]) -> list[str]:
    """Returns the parameters that a derived table's function asks for by name, after the frames."""
    asked = list(inspect.signature(derived.function).parameters)[len(derived.reads) :] if derived.function else []
    return [each for each in asked if each in known]


def code_of(function: Callable[..., object]) -> str:
    """Hashes a function's file and the modules beside that, any of which it may use."""
    folder = Path(file_of(function)).parent
    while (folder / "__init__.py").exists() and folder.parent.name not in ("site-packages", "src", ""):
        folder = folder.parent
    packages = (path for marker in folder.glob("*/__init__.py") for path in marker.parent.rglob("*.py"))
    files = sorted(path for path in (*folder.glob("*.py"), *packages) if not path.name.startswith("test_"))
    return digest(getattr(function, "__qualname__", ""), [path.read_text("utf-8", "replace") for path in files])


def file_of(function: Callable[..., object]) -> str:
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    return code.co_filename if code else ""
