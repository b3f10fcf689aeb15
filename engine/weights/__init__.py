"""The shipped weights, and the reader of any weights folder."""
