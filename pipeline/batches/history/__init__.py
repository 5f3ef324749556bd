"""A source's batches and decisions in order, and judging again those that a change bears on."""
