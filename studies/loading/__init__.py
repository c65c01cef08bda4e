"""A results folder, opened: `Results`, and the table, findings and report that are made from it."""
