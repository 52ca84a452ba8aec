"""The model flavor: saving, loading, and the loader that ships inside each model."""
