"""The life of a batch: where its rows come from, how it is built and published, and what state it is in."""
