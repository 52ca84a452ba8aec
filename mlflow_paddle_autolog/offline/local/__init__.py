"""What this machine knows of a store's contents, for reads that the store cannot answer."""
