"""What `benchmarks.adapters` runs inside the frameworks' own environments."""
