"""The rig of a drawn face, whose mouth and eyes are redrawn in its own manner."""
