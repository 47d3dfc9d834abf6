"""The reed switches of anemometers and rain gauges."""

from emulator_rpc import state
from peripherals import Pin, world


class Switch:
    """A switch on `pin_id` that closes at `frequency_ratio` times the world's "hertz"."""

    def __init__(self, pin_id: int, frequency_ratio: float) -> None:
        self._pin, self._frequency_ratio = Pin(pin_id), frequency_ratio
        self._update_ticks_us, self._pending_edge_count = state.ticks_us, 0.0

    def generate_edges(self) -> None:
        """Toggle the pin for each edge since the last call, with the clock rewound to the edge's time."""
        frequency_hz = world.get_value("hertz") * self._frequency_ratio
        ticks_us, cpu_time_us = state.ticks_us, state.cpu_time_us
        elapsed_us = ticks_us - self._update_ticks_us
        self._pending_edge_count += 2 * frequency_hz * elapsed_us / 1e6
        edge_count = int(self._pending_edge_count)
        for edge_number in range(1, edge_count + 1):
            state.ticks_us = self._update_ticks_us + elapsed_us * edge_number // edge_count
            state.cpu_time_us = 0
            self._pin.value(1 - self._pin.value())
        self._pending_edge_count -= edge_count
        self._update_ticks_us = state.ticks_us = ticks_us
        state.cpu_time_us = cpu_time_us
