"""Processes that work for the training process: the exporter, and the one that draws."""
