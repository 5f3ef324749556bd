"""The rules that a source declares, and those that its columns and its mode imply."""
