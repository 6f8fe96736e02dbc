"""`reaas compare`: finished runs, read back from their folders and set side by side."""
