"""What the operator reads: the live page and the OpenAPI document."""
