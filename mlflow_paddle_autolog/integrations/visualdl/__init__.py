"""VisualDL. Mirroring it covers the code that has no adapter of its own."""
