"""The only modules that reach private names of MLflow and Paddle."""
