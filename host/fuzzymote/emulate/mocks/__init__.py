"""Mocks of the ESP32 port's modules. They run on MicroPython, and the host imports only `chip_constants`.

Their names share MicroPython's pools of interned strings with the firmware's. Each pool is twice the size of
the last, so the number of names here decides which pools the firmware pays for. A private `const` adds none.
"""
