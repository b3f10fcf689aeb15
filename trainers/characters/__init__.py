"""Characters drawn in code, and the pictures that the landmark detector learns from."""
