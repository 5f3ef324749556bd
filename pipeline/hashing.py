"""Short hashes of values, and of the code that works on them."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

_PACKAGE = Path(__file__).parent


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


@cache
def code_digest(folders: tuple[str, ...], libraries: tuple[str, ...]) -> str:
    """Of the Python and SQL in these parts of the package, and of these libraries' versions."""
    places = [_PACKAGE / folder for folder in folders]
    files = sorted(file for place in places for file in (place, *place.rglob("*")) if file.suffix in (".py", ".sql"))
    return digest([hashlib.sha256(file.read_bytes()).hexdigest() for file in files], list(map(version, libraries)))
