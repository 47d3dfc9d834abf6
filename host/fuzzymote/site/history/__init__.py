"""The read side of a site: samples, window models, memberships, status, faults and fire ratings."""
