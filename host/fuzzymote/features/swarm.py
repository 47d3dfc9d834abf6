"""Particle swarm optimisation in the unit cube (Lan et al. 2017, eqs. 8 and 9)."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

# c1 and c2 of eq. 8. With the paper's value of 2, a swarm is at the limit of stability.
_ACCELERATION_COEFFICIENT = 1.5
_MAX_SPEED = 0.5


class Swarm:
    """A particle swarm that maximises a score.

    Score each row of `positions`, call `update_positions`, and repeat. `random` draws the velocities, and
    `inertia` is the share of its velocity that a particle keeps.
    """

    def __init__(
        self, positions: NDArray[np.float64], random: np.random.Generator, inertia: float = 0.5
    ) -> None:
        self._inertia = inertia
        self.positions = positions
        self._random = random
        self._velocities = random.uniform(-0.1, 0.1, positions.shape)
        self._personal_best_positions = positions.copy()
        self._personal_best_scores = np.full(len(positions), -np.inf)

    @property
    def best_position(self) -> NDArray[np.float64]:
        """A copy of the position with the highest score so far."""
        return np.array(self._personal_best_positions[self._personal_best_scores.argmax()])

    def update_positions(self, scores: ArrayLike) -> None:
        """Record the `scores` of the current positions, and move every particle one step."""
        is_improved = np.greater(scores, self._personal_best_scores)
        self._personal_best_positions[is_improved] = self.positions[is_improved]
        self._personal_best_scores = np.maximum(scores, self._personal_best_scores)
        cognitive, social = _ACCELERATION_COEFFICIENT * self._random.random((2, *self.positions.shape))
        acceleration = cognitive * (self._personal_best_positions - self.positions)
        acceleration += social * (self.best_position - self.positions)
        self._velocities = np.clip(self._inertia * self._velocities + acceleration, -_MAX_SPEED, _MAX_SPEED)
        unbounded = self.positions + self._velocities
        # Particles are reflected at the bounds; clamped to them, a swarm stops exploring.
        self._velocities[(unbounded < 0) | (unbounded > 1)] *= -1
        self.positions = 1 - np.abs(1 - np.abs(unbounded))
