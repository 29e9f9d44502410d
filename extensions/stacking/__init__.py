"""A mixture of several models' joint posteriors, and the members that only a stack has."""
