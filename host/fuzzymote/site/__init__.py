"""A site: its directory, settings and keys, and the database of what its devices have sent."""
