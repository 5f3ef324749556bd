MAX_LINE_BYTES = 2**20
MAX_LINES_PER_ROW = 200
MAX_COLUMNS = 2_000
MAX_HEADER_ROW = 100
MOST_HEADER_ROWS = 3
MAX_WORKBOOK_BYTES = 2**30
"""Unpacked. A sheet is held in memory while it is read."""
MAX_SHEET_CELLS = 50_000_000
"""From A1 to the last filled row and column, all of which take memory."""
MAX_FILES = 20_000
MAX_ZIP_BYTES = 20 * 2**30
"""Unpacked, with every zip inside it."""
MAX_ZIP_DEPTH = 3
MAX_HELD_BYTES = 2**30
"""Of a zip's member that cannot be streamed, and so is held in memory."""
MAX_DETECTED_BYTES = 32 * 2**20
"""A file's encoding is told from this much of it, which is held in memory."""
