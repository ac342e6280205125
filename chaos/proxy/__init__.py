"""The part of a round that goes through `kubeffect proxy`."""
