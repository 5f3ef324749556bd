from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Wide:
    """Turns a report's columns, such as one for each month, into rows."""

    header: str
    value: str
