"""A stage: an avatar with its settings, the one session that animates it, and its views."""
