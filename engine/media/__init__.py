"""TODO"""

FPS = 25
