"""Passes from source graph to source graph that keep values in integers where they can."""
