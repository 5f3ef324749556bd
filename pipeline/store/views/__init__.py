"""The SQL names that readers query, including those of the `audit` schema."""
