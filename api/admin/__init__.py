"""What an admin key opens: the routes under /v1/admin, and the /admin page."""
