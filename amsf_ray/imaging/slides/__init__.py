"""The reader of whole-slide images, which samples tissue tiles."""
