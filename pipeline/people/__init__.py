"""Finds a person's rows among everything that is stored, for `why` and `erase` alike."""
