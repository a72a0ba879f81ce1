"""The saved model: its metadata, predictions, drift checks and saliency."""
