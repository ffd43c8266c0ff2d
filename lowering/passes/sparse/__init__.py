"""Keeps the cost of a table's gradient in step with the rows that were looked up."""
