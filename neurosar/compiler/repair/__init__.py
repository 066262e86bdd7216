"""Fitting a network that a target has changed to the outputs of the model that it came from."""
