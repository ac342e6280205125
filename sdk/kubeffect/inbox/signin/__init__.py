"""How a browser gets a session: by a printed link, or by OIDC."""
