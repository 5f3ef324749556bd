MAX_LINE_BYTES = 2**20
MAX_LINES_PER_ROW = 200
MAX_COLUMNS = 2_000
MAX_HEADER_ROW = 100
MOST_HEADER_ROWS = 3
MAX_WORKBOOK_BYTES = 2**30
"""A workbook may unpack to this size, since a sheet is held in memory while it is read."""
MAX_SHEET_CELLS = 50_000_000
"""Cells are counted from A1 to the last filled row and column, since all of those take memory."""
MAX_FILES = 20_000
MAX_ZIP_BYTES = 20 * 2**30
"""A zip may unpack to this size, with every zip inside it."""
MAX_ZIP_DEPTH = 3
MAX_HELD_BYTES = 2**30
"""A zip's member that cannot be streamed is held in memory, up to this size."""
MAX_DETECTED_BYTES = 32 * 2**20
"""A file's encoding is told from this much of it, which is held in memory."""
