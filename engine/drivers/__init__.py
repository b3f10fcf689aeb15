"""Drivers turn a signal into Motion."""
