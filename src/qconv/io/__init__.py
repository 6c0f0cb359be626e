"""Reads and writes users' files: inputs, images, dumps from devices, labels and results."""
