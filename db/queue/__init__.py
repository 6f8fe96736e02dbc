"""Jobs and their chunks, from admission to the end. Only `lifecycle` changes a job's state."""
