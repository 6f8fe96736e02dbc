"""The processes that run background work: Celery workers and the scheduler."""
