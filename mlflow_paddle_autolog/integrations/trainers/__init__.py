"""The `Trainer` of PaddleNLP and of PaddleFormers."""
