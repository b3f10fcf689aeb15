"""Audio input: decoding, 40 ms blocks, and the features that the networks take."""
