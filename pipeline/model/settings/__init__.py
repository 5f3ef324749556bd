"""What healthpipe.toml and `--set` may say, and how that is checked."""
