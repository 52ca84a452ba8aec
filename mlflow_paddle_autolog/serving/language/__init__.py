"""Opens and runs a language model with its suite. It ships only inside such a model."""
