"""Settings, the `reaas-server` command, and the supervisor behind `up`."""
