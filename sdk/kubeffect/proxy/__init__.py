"""The HTTP proxy. `config` and `routes` need no extra, since `lint` reads them too."""
