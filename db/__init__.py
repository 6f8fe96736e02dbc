"""The SQL database, which is the truth about every job."""
