"""What goes back to whoever sent a table's rows."""

from dataclasses import dataclass

GUIDE_SHEET = "How to fill in"
FIRST_SHEET = "Read me first"
STAMP_SHEET = "healthpipe stamp"
PLACE, PROBLEMS, REFERENCE = "Row in upload", "Problems found", "healthpipe row (do not change)"
"""A workbook of flagged rows adds columns with these headers."""
ADDED_COLUMNS = ("row_in_upload", "problems_found")
EXCLUSIONS = "action = 'exclude'"
"""By default, the findings that meet this condition ask nothing of anybody."""


@dataclass(frozen=True)
class Feedback:
    place: str | None = None
    """This SQL over the raw table says where the sender finds the row. The default is its file and number."""
    leave_out: str = EXCLUSIONS
    """The sender cannot help the findings that meet this condition, which may query the source's tables."""
