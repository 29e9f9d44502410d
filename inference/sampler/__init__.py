"""Configurations of subjects that are too large to enumerate."""
