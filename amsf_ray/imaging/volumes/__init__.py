"""Volumes and masks: geometry, alignment and cropping."""
