"""RVCL from the client: submitting a verification, and the audit behind `reaas verify`."""
