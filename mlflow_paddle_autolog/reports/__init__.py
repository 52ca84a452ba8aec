"""Evaluation reports and their pictures. Nothing here knows of MLflow, Paddle or runs."""
