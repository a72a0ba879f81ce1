"""The version of amsf."""

__version__ = "0.1.0"
