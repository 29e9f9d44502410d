"""Configurations of a subject that has too many to enumerate, by Monte Carlo."""
