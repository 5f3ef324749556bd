from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field

from pipeline.model.rules.declared import Action


@dataclass(frozen=True)
class Damage:
    """Describes one kind of fault that the drill plants, and the rule that should catch it."""

    name: str
    _: KW_ONLY
    table: str
    rows: int
    expect: str
    action: Action = "quarantine"
    eligible: str = "true"
    """Only rows that meet this condition are picked, and never one that already has a finding."""
    set: Mapping[str, str] = field(default_factory=dict)
    """The columns get the values of this SQL. `_n` numbers the picked rows from 1, and `_chance` is from 0 to 1."""
    repeat: bool = False
    """Leave the picked row alone, and add a damaged copy at the end of the file."""
