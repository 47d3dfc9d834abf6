"""Descriptions of hardware: boards, sensor types and USB ports."""
