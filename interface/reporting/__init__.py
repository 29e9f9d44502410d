"""One page that says whether joint classification helps on a table, and shows the evidence."""
