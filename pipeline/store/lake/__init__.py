"""The records of steps, of batches and of what is published."""
