from collections.abc import Callable

Say = Callable[[str], None]


class RowCount(str):
    """A message of progress within a step. There are many, so a log may pass over most."""
