"""A recipient's secret key, and the pseudonyms and date offsets that come of it."""

import re

from duckdb import DuckDBPyConnection

from pipeline.errors import UsageError
from pipeline.store.disk.home import Home
from pipeline.store.disk.keys import secret_in

LONGEST_SHIFT = 365
_BLOCK_BYTES = 64


def key_for(home: Home, recipient: str) -> tuple[bytes, bool]:
    """The key, and whether it was made just now."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", recipient):
        raise UsageError("Name the recipient with letters, digits, hyphens and underscores, as in --for uni-malawi.")
    path = home.keys / f"{recipient}.key"
    is_new = not path.exists()
    return secret_in(home, path, f"restore it, or delete it to give {recipient} new pseudonyms"), is_new


def define_macros(db: DuckDBPyConnection, key: bytes) -> None:
    """HMAC-SHA256, as in RFC 2104. The two uses hash different texts, so a pseudonym says nothing of its offset."""
    inner, outer = (bytes(byte ^ pad for byte in key.ljust(_BLOCK_BYTES, b"\0")).hex() for pad in (0x36, 0x5C))
    db.execute(f"""
        CREATE MACRO hp_hmac(t) AS sha256(unhex('{outer}') || unhex(sha256(unhex('{inner}') || encode(t))));
        CREATE MACRO hp_pseudonym(id) AS left(hp_hmac('id:' || id::VARCHAR), 32);
        CREATE MACRO hp_days_back(id) AS
            (1 + ('0x' || left(hp_hmac('offset:' || id::VARCHAR), 12))::BIGINT % {LONGEST_SHIFT})::INTEGER;
    """)
