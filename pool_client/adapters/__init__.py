"""Other people's interfaces, served by the pool's client."""
