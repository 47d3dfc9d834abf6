"""Code that boards and the host must compute identically. No I/O; runs on MicroPython and CPython."""
