"""A hosted classifier's answers, and checking their certificates. Nothing here loads torch."""
