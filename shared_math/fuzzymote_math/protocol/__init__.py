"""Frames, records and their codecs, as specified in docs/protocol.md."""
