"""PaddleX, where a child process trains and we see only its output folder."""
