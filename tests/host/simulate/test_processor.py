"""The model of a board's compute time, against the instructions and bytecodes that are executed."""

import os
import sys
from collections import Counter, deque

import numpy as np
import pytest

import fuzzymote_firmware
import fuzzymote_math
from fuzzymote.simulate import processor
from fuzzymote.simulate.processor import Processor, TimedClusterer
from fuzzymote.simulate.timed_board import TimedBoard
from fuzzymote_math.subfcm import ONE, Clusterer
from tests.host.simulate.sites import estimate_site, make_small_site
from tools.machine_code.runner import count_instructions

BOARD_CODE_DIRECTORIES = (*fuzzymote_firmware.__path__, *fuzzymote_math.__path__)


def fill_clusterer(clusterer, point_count, channel_count, deviation):
    random = np.random.default_rng(point_count)
    centres = random.uniform(0.2, 0.8, (3, channel_count))[np.arange(point_count) % 3]
    points = (centres + random.normal(0, deviation, centres.shape)).clip(0, 1)
    for point in (points * ONE).astype(int).tolist():
        if clusterer.add_point(point):
            deque(clusterer.reduce_points(), 0)
    return clusterer


def is_board_code(frame):
    """Return whether a board executes `frame`.

    The first kernel call of a process imports numba under the tracer. That runs generated code, whose
    globals have no `__name__`, so frames are identified by file.
    """
    path = frame.f_code.co_filename
    return path.startswith(BOARD_CODE_DIRECTORIES) and not os.path.basename(path).startswith("cpython")


@pytest.mark.parametrize(
    ("point_count", "channel_count", "deviation"),
    [
        (24, 2, 0.02),
        (110, 4, 0.05),
        (90, 1, 0.03),
        (70, 7, 0.01),
        pytest.param(511, 2, 0.01, marks=pytest.mark.long),
        pytest.param(511, 4, 0.04, marks=pytest.mark.long),
        pytest.param(511, 8, 0.04, marks=pytest.mark.long),
    ],
)
def test_kernel_model_matches_executed_xtensa_instruction_count(point_count, channel_count, deviation):
    untimed = fill_clusterer(Clusterer(channel_count), point_count, channel_count, deviation)
    executed_count = count_instructions("xtensawin", lambda: deque(untimed.summarise_points(), 0))
    cpu = Processor(160)
    timed = fill_clusterer(TimedClusterer(cpu, channel_count, 512), point_count, channel_count, deviation)
    cpu.is_timed, cpu.pending_us = True, 0
    deque(timed.summarise_points(), 0)
    assert cpu.pending_us / cpu.instruction_us == pytest.approx(executed_count, rel=0.25)


def test_timed_clusterer_finds_same_centres_as_untimed():
    untimed, timed = Clusterer(3), TimedClusterer(Processor(160), 3, 512)
    for clusterer in untimed, timed:
        deque(fill_clusterer(clusterer, 700, 3, 0.05).summarise_points(), 0)
    assert untimed.get_centres() == timed.get_centres() != []


@pytest.mark.parametrize(
    "settings",
    [
        {"node_count": 6, "channel_count": 3, "sample_period": "4m"},
        {"node_count": 2, "channel_count": 2, "sample_period": "30s", "forward_readings": True},
        {
            "node_count": 3,
            "channel_count": 4,
            "sample_period": "2m",
            "node": {"send": "centres"},
            "drift": 0.5,
        },
    ],
)
def test_cpu_allowance_matches_executed_bytecode_count(tmp_path, monkeypatch, settings):
    for name in ("FLASH_BLOCK_US", "FLASH_ENTRY_US", "FLASH_READ_US", "CYCLES_PER_INSTRUCTION"):
        monkeypatch.setattr(processor, name, 0)
    executed_counts, run_device = Counter(), TimedBoard.run_device

    def run_traced_device(board):
        def count_bytecode(frame, event, _):
            executed_counts[board.name] += event == "opcode"
            return count_bytecode

        def trace_call(frame, *_):
            if not is_board_code(frame):
                return None
            frame.f_trace_opcodes = True
            return count_bytecode

        previous_tracer = sys.gettrace()
        sys.settrace(trace_call if board.processor.is_timed else previous_tracer)
        try:
            run_device(board)
        finally:
            sys.settrace(previous_tracer)

    monkeypatch.setattr(TimedBoard, "run_device", run_traced_device)
    estimate = estimate_site(make_small_site(tmp_path, head={"link": "wifi"}, **settings), 7200)
    for name in ("head", "n0"):
        modelled_count = estimate.devices[name].load * estimate.seconds * 1e6 / Processor(160).bytecode_us
        # Bytecode counts differ slightly between Python versions.
        assert 0.7 < modelled_count / executed_counts[name] < 1.6
