"""Answers `why`: what became of one person or record in each batch."""
