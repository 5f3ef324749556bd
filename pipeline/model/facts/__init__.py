"""What a run notes about files, rows and batches."""
