"""A virtual board's entry point, which replaces the ESP32 port's main.c."""

import gc
import random
import sys

import chip_os
import chip_select
import chip_socket
import chip_sys
import chip_time
import vfs
from chip_constants import RADIO_ON_FLAG
from emulator_rpc import call_emulator, state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _install_mocks(config: "dict[str, Any]") -> None:
    random.seed(config["seed"])
    vfs.umount("/")
    vfs.mount(vfs.VfsPosix(config["flash_directory"]), "/")
    vfs.mount(vfs.VfsPosix(sys.path[0]), "/rom", readonly=True)
    chip_os.chdir("/")
    sys.path[:] = ["", "/rom", "/lib"]
    chip_sys.implementation._machine = "Virtual board with " + config["chip"]
    sys.modules.update(os=chip_os, select=chip_select, socket=chip_socket, sys=chip_sys, time=chip_time)
    for module_name in ("machine", "network", "espnow", "sensor_overrides"):
        __import__(module_name)
    if config["is_replaying"] and not config["is_raw_repl"]:
        sys.modules["sensor_overrides"].RecordedSensors(config["has_recording"])
        return
    for module_name in ("peripherals", "dht", "onewire", "ds18x20", "switches"):
        __import__(module_name)
    peripherals = sys.modules["peripherals"]
    peripherals.pins.update(config["pins"])
    world = peripherals.world
    world.board_index, world.fixed = config["board_index"], config["fixed_values"]
    world.is_radio_on = lambda: bool(state.flags & RADIO_ON_FLAG)
    chip_select.switches += [
        sys.modules["switches"].Switch(pin_id, frequency_ratio)
        for pin_id, frequency_ratio in config["switches"]
    ]


def _run_file(file_name: str, namespace: "dict[str, Any]") -> None:
    if file_name in chip_os.listdir("/"):
        with open(file_name) as file:
            code = compile(file.read(), file_name, "exec")
        exec(code, namespace)


def _boot_board() -> None:
    config = call_emulator("get_boot_config")
    _install_mocks(config)
    is_raw_repl, namespace = config["is_raw_repl"], {"__name__": "__main__"}
    # On a real board the mocked modules use no heap. The padding leaves exactly the board's heap free.
    gc.collect()
    state.heap_padding = bytearray(gc.mem_free() - config["heap_bytes"])
    try:
        if config["end_time_s"]:
            sys.modules["sensor_overrides"].TimeLimitedSensors(config["end_time_s"])
        _run_file("boot.py", namespace)
        if not is_raw_repl:
            _run_file("main.py", namespace)
    except BaseException as error:
        sys.print_exception(error)
    from repl import run_repl

    run_repl(namespace, is_raw_repl)


_boot_board()
