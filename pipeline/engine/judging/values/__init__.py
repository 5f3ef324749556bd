"""How a column's dates and numbers are written, and the typed rows."""
