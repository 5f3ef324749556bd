"""Works out what readers would see with another rule or setting, or on another day, and applies changed rules."""
