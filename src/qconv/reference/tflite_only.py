"""Operators that only TFLite and Circle files have."""
