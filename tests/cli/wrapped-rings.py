#!/usr/bin/python3
"""Writes NAME.data for snapshots whose rings reach back to different times. Thread 10 runs on CPUs 0 and 1.

Run it in a folder that holds a build of tests/programs/packet-orders.S named app.
"""
import os
import struct
from signal import SIGSEGV

from perf_writer import PGD, PerfData, fup, labels, pge, psb, tsc

PID, INFO, END, LOSS, SNAPSHOT, OVERWRITTEN = 10, 1, 3, 10, 1, 1
TRIGGER, CRASH, HAS_IP, TRACING_OFF = 11, 2, 1, 3
AT = labels("app")


def snapshot(name: str, visits: list[tuple[int, int, str]], lost: dict[int, int],
             stopped: tuple[int, int] = (10 ** 10, 10 ** 10)) -> None:
    """A visit is (time, CPU, what is kept of it). `lost` has the wrapped CPUs, and since when each has sideband.

    `stopped` has the time at which each CPU's ring ends.
    """
    out = PerfData()
    out.private(INFO, struct.pack("<HHI24x", 1, 1, SNAPSHOT))
    out.execute(1, PID, "app")
    out.mmap(2, PID, 0x401000, 0x1000, 0x1000, os.path.abspath("app"))
    for cpu, since in lost.items():
        out.private(LOSS, struct.pack("<IiiIQQ16x", cpu, -1, cpu, OVERWRITTEN, 0, since))
    for time, cpu, kept in visits:
        if "switches" in kept:
            out.switch(time, PID, PID, cpu=cpu)
            out.switch(time + 500, PID, PID, out=True, cpu=cpu)
        if "trace" in kept:
            out.trace(psb(time) + (b"" if "idle" in kept else pge(AT["returned"]) + PGD), cpu, stopped[cpu])
    out.private(END, b"")
    out.write(name + ".data")


def paused_crash(name: str, stopped_at: str) -> None:
    """Tracing pauses with the thread at `stopped_at`, and goes on for its neighbour. It has faulted at `thunk`."""
    out = PerfData()
    out.private(INFO, struct.pack("<HHI24x", 1, 1, SNAPSHOT))
    out.execute(1, PID, "app")
    out.mmap(2, PID, 0x401000, 0x1000, 0x1000, os.path.abspath("app"))
    out.fork(3, PID, PID + 1, PID)
    out.private(TRIGGER, struct.pack("<QIIiiiiQ16x", 1400, CRASH, HAS_IP, PID, PID, SIGSEGV, 1, AT["thunk"]),
                b"crash\0")
    out.switch(1000, PID, PID)
    out.switch(1500, PID, PID, out=True)
    out.switch(2000, PID, PID + 1)
    out.trace(psb(1000) + pge(AT["_start"]) + fup(AT[stopped_at]) + PGD)
    out.private(LOSS, struct.pack("<IiiIQQ16x", 0, -1, 0, TRACING_OFF, out.positions[0], 1400))
    out.trace(tsc(2000) + pge(AT["returned"]) + PGD)
    out.private(END, b"")
    out.write(name + ".data")


paused_crash("pause-at-fault", "thunk")
paused_crash("pause-before-fault", "outer")

ALL = "switches and trace"
snapshot("middle", [(1000, 0, ALL), (2000, 1, "switches"), (3000, 1, "switches"), (4000, 0, ALL), (5000, 1, ALL)],
         {1: 0})
snapshot("start", [(1000, 1, "switches"), (2000, 0, ALL), (3000, 1, ALL), (4000, 0, ALL)], {1: 0})
snapshot("left-out", [(1000, 0, ALL), (2000, 1, "switches")], {1: 0})
snapshot("unknown", [(1000, 0, ALL), (2000, 1, "trace"), (3000, 0, ALL), (4000, 1, ALL), (5000, 0, ALL)], {1: 4000})
snapshot("stopped", [(1000, 0, ALL), (2000, 1, ALL), (3000, 0, "switches"), (4000, 1, ALL)], {}, (2800, 4800))
snapshot("ended", [(1000, 0, ALL), (2000, 1, ALL), (3000, 0, "switches"), (4000, 1, "switches")], {}, (2800, 3800))
snapshot("idle", [(7_000_000_000, 0, "trace, idle")], {})
