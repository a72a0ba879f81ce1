"""The reader of 2D pictures: PNG, JPEG, TIFF, BMP, GIF and WebP."""
