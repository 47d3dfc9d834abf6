"""The node role: a device that samples, reports to its parent and sleeps."""
