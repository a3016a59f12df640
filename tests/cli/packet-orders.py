#!/usr/bin/python3
"""Writes NAME.data for each order of packets and sideband that real CPUs and kernels give and no source here does.

Run it in a folder that holds a build of tests/programs/packet-orders.S named app.
"""
import os
import struct

from perf_writer import CYC, MTC, MTC_PERIOD_SHIFT, OVF, PGD, TSC, PerfData, fup, labels, pge, psb, tip, tnt, tsc

AT = labels("app")
APP = os.path.abspath("app")
TEXT, TEXT_OFFSET, MOVED = 0x401000, 0x1000, 0x5000000
FILTER_SIZE = 16
FILTER = f"filter {AT['filtered'] - TEXT + TEXT_OFFSET:#x}/{FILTER_SIZE:#x}@"


def launch(out: PerfData, time: int, pid: int, shift: int = 0) -> None:
    out.execute(time, pid, "app")
    out.mmap(time + 1, pid, TEXT + shift, 0x1000, TEXT_OFFSET, APP)
    out.switch(time + 2, pid, pid)


def one_process(name: str, packets: bytes, filters: str = "") -> None:
    out = PerfData(filters=filters)
    launch(out, 100, 10)
    out.trace(psb(1000) + packets)
    out.write(name + ".data")


def leave_filter(shift: int = 0) -> bytes:
    return pge(AT["filtered"] + shift) + PGD + pge(AT["came_back"] + shift) + PGD


def moving_filter(name: str, filters: str) -> None:
    """A program runs at two addresses, and the first process forks a child that runs last."""
    out = PerfData(filters=filters)
    for time, pid, shift in (100, 10, 0), (2000, 11, MOVED):
        launch(out, time, pid, shift)
        out.switch(time + 1400, pid, pid, out=True)
        first = AT["filtered"] + shift
        if not filters:
            out.private(9, struct.pack("<QQQiHH", time + 1, first, first + FILTER_SIZE - 1, pid, 0, 1))
    out.fork(1400, 12, 12, parent=10)
    out.switch(4000, 12, 12)
    out.trace(psb(1000) + leave_filter() + tsc(3000) + leave_filter(MOVED) + tsc(5000) + leave_filter())
    out.write(name + ".data")


def siblings(name: str, config: int) -> None:
    out = PerfData(config)
    launch(out, 100, 10)
    out.fork(200, 10, 11, parent=10)
    out.switch(2000, 10, 10, out=True)
    out.switch(2300, 10, 11)
    out.trace(psb(1000) + pge(AT["returned"]) + PGD + pge(AT["trapped"]) + PGD)
    out.write(name + ".data")


def suspend(name: str, has_conversion: bool) -> None:
    """The TSC starts again, 9 s into the run."""
    out = PerfData()
    launch(out, 100, 10)
    out.trace(psb(5_000_000_000) + pge(AT["returned"]) + PGD)
    if has_conversion:
        out.record(79, struct.pack("<QQQ", 0, 1, 9_000_000_000))
    out.trace(psb(1000) + pge(AT["trapped"]) + PGD)
    out.write(name + ".data")


one_process("retpoline", pge(AT["_start"]) + tip(AT["target"]) + tnt("1") + PGD)
one_process("overflow", pge(AT["returned"]) + PGD + OVF + psb(2000) + fup(AT["outside"]) + PGD)
one_process("file-filter", leave_filter(), FILTER + APP)
one_process("typed-filter", leave_filter(), "stop 0x9000/0x10," + FILTER + "./app")
one_process("address-filter", leave_filter(), f"filter {AT['filtered']:#x}/{FILTER_SIZE}")
one_process("unmapped-filter", leave_filter(), FILTER + "/lib/other.so")
one_process("unreadable-filter", leave_filter(), "filter main")
moving_filter("perf-moving-filter", FILTER + APP)
moving_filter("ptd-moving-filter", "")
siblings("no-mtc", TSC)
siblings("slow-mtc", TSC | MTC | 6 << MTC_PERIOD_SHIFT)
siblings("quick-mtc", TSC | MTC | 3 << MTC_PERIOD_SHIFT)
siblings("cyc", TSC | CYC)
suspend("suspend", True)
suspend("silent-suspend", False)
