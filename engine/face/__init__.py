"""Faces: their landmarks, and the frame of reference that moves with the head."""
