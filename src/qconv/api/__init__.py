"""The public functions and classes: validate, then hand over."""
