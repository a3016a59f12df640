#!/usr/bin/python3
"""Writes a perf.data file with packets that no source here can record, for tests/programs/constructed.S.

usage: construct.py pebs|power|markers|events|kernel|guest FILE

Run it in a folder that holds the builds named app, vmlinux and guest.
"""
import os
import struct
import subprocess
import sys

PID = 4242
PT_PMU, PT_ID, PEBS_ID = 8, 1, 2
START_TSC = 1_000_000_000
TIP, TIP_PGE, TIP_PGD, FUP = 0x0D, 0x11, 0x01, 0x1D
REGISTERS, BASIC, MEMORY, LBR, XMM = 1, 4, 5, 8, 16


def labels() -> dict[str, int]:
    listing = subprocess.check_output(["nm", "guest", "vmlinux", "app"], text=True)
    return {row[2]: int(row[0], 16) for row in map(str.split, listing.splitlines()) if len(row) == 3}


AT = labels()


class Packets:
    def __init__(self) -> None:
        self.data = bytearray(b"\x02\x82" * 8)
        self.last_ip = 0
        self.tsc(0)
        self.put(0x02, 0x03, 20, 0, 0x99, 0x01, 0x02, 0x23)

    def put(self, *values: int) -> None:
        self.data += bytes(values)

    def number(self, value: int, size: int) -> None:
        self.data += (value % 2 ** (8 * size)).to_bytes(size, "little")

    def tsc(self, elapsed: int) -> None:
        self.put(0x19)
        self.number(START_TSC + elapsed, 7)

    def address(self, opcode: int, label: str) -> None:
        ip = AT[label]
        form = 1 if ip >> 16 == self.last_ip >> 16 else 3
        self.put(opcode | form << 5)
        self.number(ip, 2 * form)
        self.last_ip = ip

    def tnt(self, bits: str) -> None:
        self.put(int("1" + bits + "0", 2))

    def ptwrite(self, value: int) -> None:
        self.put(0x02, 0xB2)
        self.number(value, 8)
        self.address(FUP, "u_ptwrite")

    def pip(self, in_guest: bool) -> None:
        self.put(0x02, 0x43)
        self.number((0x7000 if in_guest else 0x5000) >> 4 | in_guest, 6)

    def block(self, kind: int, items: list[int], size: int = 8) -> None:
        self.put(0x02, 0x63, kind | (size == 4) << 7)
        for index, item in enumerate(items):
            self.put(index << 3 | 4)
            self.number(item, size)


def pebs_record(out: Packets, turn: int) -> None:
    """Every group, with values that differ by item and by turn. The second record has the newer latency format."""
    out.tsc(1000 * turn)
    out.block(BASIC, [AT["u_load"], 1, START_TSC + 1000 * turn])
    out.block(MEMORY, [0x7FFC0000 + 8 * turn, 3, 40 if turn == 1 else 60 << 32 | 75, 0])
    out.put(0x59, turn, 0x00)
    out.block(REGISTERS, [0x246, AT["u_ptwrite"]] + [0x1100 * turn + index for index in range(16)])
    out.block(XMM, [turn << 60 | 0x8202 + index for index in range(32)])
    for part, count in enumerate((10, 10, 4)):
        entries = [(0x500000 + 0x100 * turn + n, 0x600000 + n, n + 1) for n in range(10 * part, 10 * part + count)]
        out.block(LBR + part, [item for entry in entries for item in entry])
    out.put(0x02, 0xB3)
    out.address(FUP, "u_ptwrite")


def sleep(out: Packets) -> None:
    out.put(0x02, 0xC2, 0x21, 0, 0, 0, 1, 0, 0, 0)
    out.put(0x02, 0x22, 0x00, 0x21)
    out.put(0x02, 0xE2)
    out.address(FUP, "u_wait")
    out.tsc(5000)
    out.put(0x02, 0xA2, 0x52, 0x01, 0, 0, 0)


def page_fault(out: Packets) -> None:
    """EVD and CFE. The FUP is the interrupt's own, since tracing ends there."""
    out.put(0x02, 0x53, 0x00)
    out.number(0x7FFC1234, 8)
    out.put(0x02, 0x13, 0x01, 14)
    out.address(FUP, "u_wait")
    out.put(TIP_PGD)
    out.tsc(5000)
    out.address(TIP_PGE, "u_wait")


def kernel(out: Packets, runs_guest: bool) -> None:
    out.address(TIP, "entry")
    out.tnt("10" if runs_guest else "11")
    if runs_guest:
        out.put(0x02, 0xC8, 0x34, 0x12, 0, 0, 0)
        out.pip(in_guest=True)
        out.address(TIP, "guest")
        out.tnt("10")
        out.address(FUP, "g_cpuid")
        out.pip(in_guest=False)
        out.address(TIP, "k_vmexit")
    out.address(TIP, "u_check")


def packets(story: str) -> bytes:
    out = Packets()
    out.address(TIP_PGE, "_start")
    turns = 5000 if story == "markers" else 2
    for turn in range(1, turns + 1):
        if story == "pebs":
            pebs_record(out, turn)
        if story in ("power", "markers"):
            out.ptwrite(0xC0FFEE00 + turn)
        out.tnt("1" if turn < turns else "0")
    if story == "power":
        sleep(out)
    if story == "events":
        page_fault(out)
    out.tnt("1")

    if story in ("kernel", "guest"):
        kernel(out, story == "guest")
    else:
        out.put(TIP_PGD)
        out.tsc(9000)
        out.address(TIP_PGE, "u_check")
    out.tnt("01")
    out.address(FUP, "u_end")
    out.put(TIP_PGD)
    return bytes(out.data)


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


def record(kind: int, body: bytes, misc: int = 0) -> bytes:
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def sideband(kind: int, pid: int, fields: bytes, name: str, misc: int) -> bytes:
    sample_id = struct.pack("<iiQQ", pid, pid, 1, PT_ID)
    return record(kind, struct.pack("<ii", pid, max(pid, 0)) + fields + padded(name.encode() + b"\0") + sample_id, misc)


def attribute(pmu: int, config: int, samples: int, flags: int, registers: int = 0) -> bytes:
    ip, tid, time, identifier, sample_id_all = 1, 2, 4, 1 << 16, 1 << 18
    samples |= ip | tid | time | identifier
    head = struct.pack("<IIQQQQQ", pmu, 128, config, 1, samples, 0, flags | sample_id_all)
    return head + bytes(48) + struct.pack("<Q", registers) + bytes(24)


def attributes(story: str) -> list[bytes]:
    exclude_kernel, precise, aux_output = 1 << 5, 2 << 15, 1 << 31
    flags = 0 if story in ("kernel", "guest") else exclude_kernel
    pt, pwr_evt, tsc, ptw, branch = 1, 1 << 4, 1 << 10, 1 << 12, 1 << 13
    event = 1 << 31 if story == "events" else 0
    found = [attribute(PT_PMU, pt | pwr_evt | tsc | ptw | branch | event, 0, flags)]
    if story == "pebs":
        address, branch_stack, interrupt_registers, weights = 1 << 3, 1 << 11, 1 << 18, 1 << 24
        general_and_xmm = 0xFFFFFFFF00FF03FF
        found.append(attribute(0, 0, address | branch_stack | interrupt_registers | weights,
                               flags | precise | aux_output, general_and_xmm))
    return found


def records(story: str) -> bytes:
    mmap, comm, auxtrace_info, auxtrace, from_kernel, from_user = 1, 3, 70, 71, 1, 2
    data = record(auxtrace_info, struct.pack("<II10Q", 1, 0, PT_PMU, 0, 1, 0, 1, 1 << 10, 1 << 11, 0, 0, 0))
    if story in ("kernel", "guest"):
        text = AT["_text"]
        data += sideband(mmap, -1, struct.pack("<QQQ", text, 0x1000, text), "[kernel.kallsyms]_text", from_kernel)
    data += sideband(comm, PID, b"", "app", 0)
    data += sideband(mmap, PID, struct.pack("<QQQ", 0x401000, 0x1000, 0x1000), os.path.abspath("app"), from_user)
    trace = padded(packets(story))
    return data + record(auxtrace, struct.pack("<QQQIiiI", len(trace), 0, START_TSC, 0, PID, -1, 0)) + trace


def perf_data(story: str) -> bytes:
    header_size, entry_size, auxtrace_feature = 104, 144, 1 << 18
    attrs, data = attributes(story), records(story)
    ids = struct.pack("<QQ", PT_ID, PEBS_ID)
    entries = b"".join(attr + struct.pack("<QQ", header_size + 8 * index, 8) for index, attr in enumerate(attrs))
    entries_at = header_size + len(ids)
    data_at = entries_at + len(entries)
    header = b"PERFILE2" + struct.pack("<12Q", header_size, entry_size, entries_at, len(entries), data_at, len(data),
                                       0, 0, auxtrace_feature, 0, 0, 0)
    empty_index = struct.pack("<QQQ", data_at + len(data) + 16, 8, 0)
    return header + ids + entries + data + empty_index


with open(sys.argv[2], "wb") as output:
    output.write(perf_data(sys.argv[1]))
