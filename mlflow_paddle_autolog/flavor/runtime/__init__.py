"""Predicts with a saved Paddle model. A copy of this package ships inside each model.

It may import MLflow, Paddle and what they require, and of its own only with `from .`. The
exporter uses `engines`, `graphs`, `pickles`, `pictures` and `transforms`, so those import neither
MLflow nor pandas.
"""
