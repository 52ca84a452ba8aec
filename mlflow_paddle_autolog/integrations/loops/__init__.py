"""Hand-written training loops, recorded with no change to them."""
