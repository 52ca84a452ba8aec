"""A package only so that it is installed. Children import `sitecustomize` from it directly."""
