"""Clients that know when nothing was sent. Import the module of the one that you use."""

from kubeffect.integrations._concluding import unwrapped

__all__ = ["unwrapped"]
