import re
import unicodedata
from functools import lru_cache

from pipeline.errors import DeclarationError


@lru_cache(4096)
def loose(text: str) -> str:
    """The form in which headers and file names are compared: no case, blanks or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def snake_case(text: str) -> str:
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", text).lower()).strip("_")


def require_name(kind: str, name: str) -> None:
    """Sources, layers and tables become SQL names, asset keys and folder names."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise DeclarationError(
            f"The {kind} name '{name}' must start with a letter and hold only a-z, digits and underscores."
        )
