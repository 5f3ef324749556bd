"""Finds what in a home is damaged, stale, unrun or no longer needed, and repairs or prunes it."""
