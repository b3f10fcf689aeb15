"""Sound: reading it, cutting it into frames, and the features that the driver hears."""
