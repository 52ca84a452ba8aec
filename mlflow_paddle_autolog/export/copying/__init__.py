"""The training process's part in an export: it writes a copy of the network, and runs nothing."""
