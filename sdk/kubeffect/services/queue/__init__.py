"""The Effects that need a person, for a server that shows them to many."""
