"""Certificates by word votes: each word of a text casts a bounded vote for each class."""
