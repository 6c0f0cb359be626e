"""Tensors, operators and geometry: the data that every other layer exchanges."""
