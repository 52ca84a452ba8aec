"""Reads the text files and the files of settings that suites and people write."""
