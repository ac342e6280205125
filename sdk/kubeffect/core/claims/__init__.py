"""What becomes of a call that arrives at a key."""
