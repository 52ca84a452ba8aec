"""What comes after training: scoring a served model, running it over files, and shrinking it."""
