"""Reads the files of several batches as one table."""
