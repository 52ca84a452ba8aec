"""From a request's texts to a network's tensors. Only a model that takes text ships this folder."""
