"""A recording as a page to read, and as a GIF."""
