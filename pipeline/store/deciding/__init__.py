"""The records of what people decided, and of who may decide."""
