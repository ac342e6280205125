"""A web page for the people who know what happened, and have no kubectl."""
