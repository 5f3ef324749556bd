"""The signal TRAIN, which puts each patient in a model's training (1), test (2) or validation (3) set."""

from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from pipeline.errors import UsageError

EarlierSplit: TypeAlias = pd.DataFrame | str | Path | Iterable[str | Path] | None
SHARES = (0.7, 0.2)


def split_of(patients: set[int], earlier: dict[int, int]) -> dict[int, int]:
    """A patient never changes set. New ones are shared out by a hash, so that a second run agrees."""
    new = sorted(patients - earlier.keys(), key=lambda pid: sha256(str(pid).encode()).digest())
    training, test = (int(share * len(new)) for share in SHARES)
    given = {pid: 1 + (at >= training) + (at >= training + test) for at, pid in enumerate(new)}
    return {pid: (earlier if pid in earlier else given)[pid] for pid in sorted(patients)}


def read_split(given: EarlierSplit) -> dict[int, int]:
    """Reads a split from a frame with `pid` and `val`, or from TRAIN files of an earlier load."""
    try:
        if isinstance(given, pd.DataFrame):
            return dict(zip(given["pid"].astype(int), given["val"].astype(int), strict=True))
        paths = [given] if isinstance(given, str | Path) else given or ()
        frames = (pd.read_csv(path, sep="\t", usecols=[0, 2], names=["pid", "val"]) for path in paths)
        return {pid: value for frame in frames for pid, value in read_split(frame).items()}
    except (OSError, KeyError, ValueError):
        raise UsageError("old_train_path is an earlier TRAIN file, or a frame of whole numbers pid and val.") from None
