"""Synthetic training data: a procedural character drawer, noises, speech and music."""
