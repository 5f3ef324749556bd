"""Decides which values and names may be shown outside the lake."""
