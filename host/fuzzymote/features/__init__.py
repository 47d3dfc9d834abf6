"""Window feature plans, and the particle swarm that tuning and feature selection share."""
