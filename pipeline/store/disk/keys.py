"""The home's secrets. Each is made once."""

import re
import secrets
from pathlib import Path

from pipeline.errors import Damaged
from pipeline.store.disk.files import replacing
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import locked


def secret_in(home: Home, path: Path, if_damaged: str) -> bytes:
    with locked(home, "key", path.stem):
        if not path.exists():
            with replacing(path) as draft:
                draft.touch(0o660)
                draft.write_text(secrets.token_hex(32) + "\n")
        if not re.fullmatch(rb"[0-9a-f]{64}", written := path.read_bytes().strip()):
            raise Damaged(f"{path} is damaged; {if_damaged}.")
    return bytes.fromhex(written.decode())
