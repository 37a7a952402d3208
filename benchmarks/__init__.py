"""Times each interface beside its baseline. Run `python -m benchmarks --help`."""
