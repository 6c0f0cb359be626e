"""Runs a compiled model: its memory, its tables and the worker threads."""
