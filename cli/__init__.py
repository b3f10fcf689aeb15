"""The `lipflap` command."""
