"""The speed figures of `lipflap bench`."""
