"""The torch networks, their losses and feature extraction."""
