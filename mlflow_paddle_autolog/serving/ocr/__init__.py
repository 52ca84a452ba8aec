"""Finds the text in pages: documents, regions of text, and lines."""
