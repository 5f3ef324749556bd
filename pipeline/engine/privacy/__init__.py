"""What is known to be safe about each column, and so may leave the lake."""
