"""Virtual boards: the real firmware on real MicroPython, one process each, with mocks of the chip."""
