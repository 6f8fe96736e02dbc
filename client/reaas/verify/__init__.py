"""RVCL from the client: the audit behind `reaas verify`."""
