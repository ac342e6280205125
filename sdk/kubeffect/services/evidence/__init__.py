"""Evidence that a provider has pushed."""
