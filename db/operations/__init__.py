"""The service as a whole: admins' actions, overviews, backups, and removing what has expired."""
