"""What goes back to whoever sent a table's rows."""

from dataclasses import dataclass

GUIDE_SHEET = "How to fill in"
FIRST_SHEET = "Read me first"
STAMP_SHEET = "healthpipe stamp"
PLACE, PROBLEMS, REFERENCE = "Row in upload", "Problems found", "healthpipe row (do not change)"
"""The headers of the columns that a workbook of flagged rows adds."""
ADDED_COLUMNS = ("row_in_upload", "problems_found")
EXCLUSIONS = "action = 'exclude'"
"""SQL over a finding, for those that by default ask nothing of anybody."""


@dataclass(frozen=True)
class Feedback:
    place: str | None = None
    """SQL over the raw table, for where the sender finds the row. Default: its file and number."""
    leave_out: str = EXCLUSIONS
    """SQL over a finding, which may query the source's tables, for those that the sender cannot help."""
