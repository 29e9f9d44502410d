"""A file or DataFrame in, checked arrays grouped by subject out."""
