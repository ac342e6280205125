"""Checks that share a verifier's Job: which go together, when, and what its end means for each."""
