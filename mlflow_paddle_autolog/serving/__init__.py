"""Predicts with a saved Paddle model. A copy of this package ships inside each model.

It may import MLflow and what that requires, and of its own only relatively. Paddle and ONNX
Runtime are imported inside functions, since a model is served with one of them. The exporter uses
the engines, `graphs`, `pickles`, `pictures` and `transforms`, so those import neither MLflow nor
pandas.
"""
