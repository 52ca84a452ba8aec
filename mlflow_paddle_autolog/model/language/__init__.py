"""Stores a language model as its suite does, where any other network is traced."""
