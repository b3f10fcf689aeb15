"""The part segmenter's training data: labelled characters, and their composites."""
