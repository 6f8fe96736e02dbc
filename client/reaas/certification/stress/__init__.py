"""`reaas stress`: everyday changes, tried on a saved classifier. A test, and no proof."""
