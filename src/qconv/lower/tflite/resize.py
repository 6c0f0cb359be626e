"""Resizes."""
