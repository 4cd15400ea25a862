"""`spinal train`."""
