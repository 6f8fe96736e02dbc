"""The SQL database, which is the truth about every job. Only `lifecycle` changes a job's state."""
