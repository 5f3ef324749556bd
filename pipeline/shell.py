"""Commands for a person to paste."""

import shlex
import shutil
import sys
from pathlib import Path


def command(*words: object, here: bool = False) -> str:
    """`here` is for the terminal that runs this process. Another one may not have healthpipe on its path."""
    program = Path(sys.executable).with_name("healthpipe")
    found = shutil.which("healthpipe") if here else None
    if found and (not program.exists() or Path(found).resolve() == program.resolve()):
        start = ["healthpipe"]
    elif not program.exists():
        start = [sys.executable, "-m", "pipeline"]
    else:
        start = [
            str(program.relative_to(Path.cwd()) if here and program.parent.parent.parent == Path.cwd() else program)
        ]
    return shlex.join([*start, *map(str, words)])
