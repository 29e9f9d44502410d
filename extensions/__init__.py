"""What goes beyond the paper. Each builds on the seams of `models` and `inference`."""
