"""Signals and the end of the process. No other package sets a handler or an exit hook."""
