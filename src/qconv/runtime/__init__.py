"""Runs a lowered graph: arena, step table and worker threads."""
