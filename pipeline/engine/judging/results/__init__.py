"""What judging writes: the tables, the ledger and the facts."""
