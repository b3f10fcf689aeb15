"""The built-in characters' designs, and the landmark detector's training data."""
