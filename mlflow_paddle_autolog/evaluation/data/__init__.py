"""Reads data as people have it, one example at a time."""
