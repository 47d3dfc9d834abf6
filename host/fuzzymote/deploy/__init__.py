"""Checks, builds and installs what a device runs: firmware, settings and models."""
