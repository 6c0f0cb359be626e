"""Rounding rules, multipliers, activation ranges and the profiles made of them."""
