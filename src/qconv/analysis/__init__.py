"""Explains differences between profiles and devices."""
