"""An Effect in words, as both the command line and the inbox give them."""
