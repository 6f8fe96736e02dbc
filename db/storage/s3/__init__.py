"""Blobs in an S3 bucket: talking to it, storing in it, and deleting from it."""
