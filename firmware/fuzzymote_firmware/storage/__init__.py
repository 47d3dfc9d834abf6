"""Records and blobs on flash, and the names of their files."""
