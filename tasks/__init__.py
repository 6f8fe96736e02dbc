"""Background work: running a chunk, delivering webhooks, and the sweep."""
