"""What can be known of a function in a declaration without calling it."""

import inspect
import re
from collections.abc import Callable, Collection
from pathlib import Path

from pipeline.hashing import digest
from pipeline.model.declaration.tables import Derived

_LINE_WITH_AN_IMPORT = r"(?m)^.*\bimport(?:_module)?\b.*$"


def parameters_of(derived: Derived, known: Collection[str]) -> list[str]:
    """Returns the parameters that a derived table's function asks for by name, after the frames."""
    asked = list(inspect.signature(derived.function).parameters)[len(derived.reads) :] if derived.function else []
    return [each for each in asked if each in known]


def code_of(function: Callable[..., object]) -> str:
    """Hashes a function's file or package, and the modules beside that which it imports, however indirectly."""
    own, name = Path(file_of(function)).resolve(), getattr(function, "__qualname__", "")
    if not own.is_file():
        return digest(name)
    while (own.parent / "__init__.py").exists():
        own = own.parent
    packages = (marker.parent for marker in own.parent.glob("*/__init__.py"))
    is_installed = own.parent.name == "site-packages"
    neighbours = {} if is_installed else {path.stem: path for path in (*own.parent.glob("*.py"), *packages)}
    used, texts = [own], []
    for module in used:
        texts.append(_text_of(module))
        words = set(re.findall(r"\w+", " ".join(re.findall(_LINE_WITH_AN_IMPORT, texts[-1]))))
        used += [path for stem, path in sorted(neighbours.items()) if stem in words and path not in used]
    return digest(name, texts)


def _text_of(module: Path) -> str:
    files = (
        [path for path in module.rglob("*.py") if not path.name.startswith("test_")] if module.is_dir() else [module]
    )
    return "\n".join(path.read_text("utf-8", "replace") for path in sorted(files) if path.is_file())


def file_of(function: Callable[..., object]) -> str:
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    return code.co_filename if code else ""
