"""A pool that runs containers: each operation, from a parsed request to its reply. No HTTP."""
