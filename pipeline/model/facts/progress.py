from collections.abc import Callable

Say = Callable[[str], None]


class RowCount(str):
    """Reports progress within a step. There are many such messages, so a log may pass over most."""
