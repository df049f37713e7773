"""Speed and memory, each as a ratio to a peer in the same run. Run `python -m benchmarks`."""
