"""Receiving the devices' records and storing them in site.db."""

import logging

# `push`, `pull` and `label` run a collector too, and configure no logging.
logging.getLogger(__name__).addHandler(logging.NullHandler())
