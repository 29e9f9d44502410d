"""Simulation studies: those of the paper, and those that show our own methods to be sound."""
