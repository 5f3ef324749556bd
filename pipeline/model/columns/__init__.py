"""The types of column, and the columns that are worked out from them."""
