"""The native kernels, written in the vector language."""
