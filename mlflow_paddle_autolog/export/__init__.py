"""The process that runs and exports copies of networks, and the way to call it."""
