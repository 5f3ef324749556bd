"""The gate, the one rename that publishes, and the record of the rows that moved."""
