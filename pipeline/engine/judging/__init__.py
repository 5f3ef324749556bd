"""Types a raw table, applies its rules, and proves that every row is accounted for."""
