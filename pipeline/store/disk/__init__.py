"""The home folder, and safe ways to write and lock in it."""
