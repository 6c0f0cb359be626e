"""Turns a lowered graph into steps, as plain data. Never changes a byte."""
