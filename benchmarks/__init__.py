"""The speed metrics of `lipflap bench`. Each `*_metrics` function yields its lines of text."""
