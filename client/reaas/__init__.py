"""The client of REaaS, a robust encoder as a service."""
