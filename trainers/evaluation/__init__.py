"""The quality figures, measured on rendered video."""
