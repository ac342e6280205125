"""Seeding: the rows of a file, and their writes."""
