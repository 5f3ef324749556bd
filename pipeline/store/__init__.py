"""Reads and writes what the home folder holds."""
