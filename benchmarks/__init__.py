"""Speed and memory, measured against their targets. Run `python -m benchmarks --help`."""
