"""What goes back to whoever sent a table's rows, and how such a workbook is known when it returns."""

from dataclasses import dataclass

GUIDE_SHEET = "How to fill in"
FIRST_SHEET = "Read me first"
PROBLEMS, PUBLISHED = "problems_found", "already_published"
ADDED_TO_A_MARKED_WORKBOOK = {"row_in_upload": "Row in upload", PROBLEMS: "Problems found"}
ADDED_COLUMNS = {*ADDED_TO_A_MARKED_WORKBOOK, PUBLISHED}


@dataclass(frozen=True)
class Feedback:
    place: str | None = None
    """SQL over the raw table, for where the sender finds the row. Default: its file and number."""
    leave_out: str = "action = 'exclude'"
    """SQL over a finding, which may query the source's tables, for those that the sender cannot help."""
