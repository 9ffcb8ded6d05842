"""The server's settings, in groups. Each part of the server is given only its own group."""
