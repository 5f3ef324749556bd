"""The records of what was fetched, uploaded, handed out or exported."""
