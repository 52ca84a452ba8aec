"""Finds out what an inference export of a vision suite does, from the files beside its graph."""
