"""Rigging a PSD: its layers become parts, and its options become expressions."""
