"""Metrics, intervals, statistical tests and stored results."""
