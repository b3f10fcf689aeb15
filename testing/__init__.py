"""Material that tests and benchmarks share: sample speech, protocol clients and a browser."""
