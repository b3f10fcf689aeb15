"""Decoding of media files, and operations on images."""

FPS = 25  # the engine's one frame rate: a frame is 40 ms
