"""Warp and composite: a plain reference, and a tuned version that is tested against it."""
