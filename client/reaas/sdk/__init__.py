"""Talking to the service: the client, its jobs, their results and signatures."""
