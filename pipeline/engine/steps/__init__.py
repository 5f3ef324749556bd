"""Makes, checks and reuses the steps of one batch."""
