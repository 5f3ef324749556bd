"""Mode merge: rows as versions of records."""
