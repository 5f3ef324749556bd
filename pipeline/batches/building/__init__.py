"""How one batch's tables are made: from where, on which terms, and what in them holds it."""
