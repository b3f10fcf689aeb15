"""The worker processes that run independent calls."""
