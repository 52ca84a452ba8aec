"""What training showed about a network, and the writing and loading of its model."""
