"""Inputs, results and files, and the blobs that hold them, in a table or a bucket."""
