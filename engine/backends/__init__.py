"""What runs the exported networks."""
