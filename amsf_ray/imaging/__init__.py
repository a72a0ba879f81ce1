"""Readers that convert pictures, CT series and slides into samples, without torch or Ray."""
