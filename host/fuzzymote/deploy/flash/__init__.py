"""Installs firmware, settings and keys on a board through mpremote."""
