"""Synthetic training data: a procedural character drawer, noises, music and voices."""
