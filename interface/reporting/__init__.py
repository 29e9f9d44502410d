"""Pages that work offline: the report of a diagnostic study, and a sheet for each subject."""
