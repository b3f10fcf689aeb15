"""The rig of a drawing, whose mouth and eyes are redrawn in the artist's style."""
