#!/usr/bin/python3
"""Writes traces of a program and its kernel: NAME.data as perf record --kcore would, and NAME.bin as ptd would.

Run it in a folder that holds the builds of tests/programs/kernel-flow.S, named app and vmlinux. With a number, it also
writes long.data, which has that many switches of thread.
"""
import os
import struct
import subprocess
import sys

from perf_writer import FROM_KERNEL, PGD, PerfData, fup, labels, pge, psb, text, tip, tnt, tsc

AT = labels("vmlinux", "app")
PAGE, PID, SIBLING = 4096, 10, 11
TEXT, MODULE, BPF = AT["_text"], AT["module_read"], AT["bpf_prog_filter"]
with open("vmlinux", "rb") as vmlinux:
    CODE = vmlinux.read()[PAGE:4 * PAGE]
FUNCTIONS = sorted((AT[row[2]], row[2]) for row in map(str.split, subprocess.check_output(
    ["nm", "-g", "vmlinux"], text=True).splitlines()) if TEXT <= int(row[0], 16) <= BPF and row[2] != "_start")
SITE = AT["do_syscall_64"]
NOP, CALL = CODE[SITE - TEXT:][:5], b"\xe8" + struct.pack("<i", AT["hook"] - SITE - 5)
PIP = b"\x02\x43\x00\x05\x00\x00\x00\x00"


def write_kcore_folder(out: PerfData, name: str) -> None:
    os.makedirs(f"{name}/kcore_dir")
    out.write(f"{name}/data")
    core, x86_64, load, read_write_execute = 4, 62, 1, 7
    header = b"\x7fELF\2\1\1".ljust(16, b"\0")
    header += struct.pack("<HHIQQQI6H", core, x86_64, 1, 0, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    header += struct.pack("<II6Q", load, read_write_execute, PAGE, TEXT, 0, len(CODE), len(CODE), PAGE)
    owners = {MODULE: "\t[reader]", BPF: "\t[bpf]"}
    for file, contents in (
            ("kcore", header.ljust(PAGE, b"\0") + CODE),
            ("kallsyms", "".join(f"{at:x} T {symbol}{owners.get(at, '')}\n" for at, symbol in FUNCTIONS).encode()),
            ("modules", f"reader {PAGE} 0 - Live {MODULE:#x}\n".encode())):
        with open(f"{name}/kcore_dir/{file}", "wb") as output:
            output.write(contents)


def embed(out: PerfData, number: int, name: str, start: int) -> None:
    """One page of the kernel, as an ELF file with the symbols in it."""
    with open("page.s", "w") as source:
        source.write(f'.incbin "vmlinux", {PAGE + start - TEXT}, {PAGE}\n')
        inside = [entry for entry in FUNCTIONS if 0 <= entry[0] - start < PAGE and entry[1] != "_text"]
        for (at, symbol), (end, _) in zip(inside, inside[1:] + [(start + PAGE, "")]):
            source.write(f".globl {symbol}; .type {symbol}, @function; .size {symbol}, {end - at}\n"
                         f"{symbol} = . - {PAGE - (at - start)}\n")
    subprocess.check_call(["gcc", "-nostdlib", "-static", f"-Wl,-Ttext={start:#x},-e0", "-o", "page", "page.s"])
    size = os.path.getsize("page")
    out.private(4, struct.pack("<QQII32x", number, size, 0, 0))
    out.private(5, struct.pack("<QQQ", number, 0, size), subprocess.check_output(["zstd", "-qc", "page"]))
    out.private(6, struct.pack("<QQ", number, 0), name.encode() + b"\0")


def begin() -> PerfData:
    out = PerfData(kernel=True)
    out.mmap(0, -1, TEXT, PAGE, TEXT, "[kernel.kallsyms]_text")
    out.execute(100, PID, "app")
    out.mmap(101, PID, 0x401000, PAGE, PAGE, os.path.abspath("app"))
    out.switch(102, PID, PID)
    return out


def name_bpf(out: PerfData, time: int) -> None:
    out.sideband(17, struct.pack("<QIHH", BPF, 2, 1, 0) + text("bpf_prog_filter"), time, PID, PID, FROM_KERNEL)


def poke(out: PerfData, time: int, old: bytes, new: bytes) -> None:
    out.sideband(20, struct.pack("<QHH", SITE, len(old), len(new)) + old + new, time, PID, PID, FROM_KERNEL)


def system_call(callee: str) -> bytes:
    return tip(AT["entry_SYSCALL_64"]) + PIP + tip(AT[callee])


def finish() -> bytes:
    """From the last return to do_syscall_64."""
    return tnt("01") + tip(AT["u_again"]) + tnt("01") + fup(AT["u_end"]) + PGD


def patched(out: PerfData) -> PerfData:
    """do_syscall_64 goes round three times, and is patched for the second, with no interrupt in between."""
    poke(out, 20_000, NOP, CALL)
    poke(out, 40_000, CALL, NOP)
    out.trace(psb(1000) + pge(AT["_start"]) + system_call("module_read") + tsc(30_000) + tnt("11") + tnt("1") + tip(BPF)
              + tsc(50_000) + tnt("11") + tip(MODULE) + tnt("1") + finish())
    return out


def from_perf(bpf_time: int | None = None) -> PerfData:
    out = begin()
    out.mmap(0, -1, MODULE, PAGE, 0, "[reader]")
    if bpf_time is not None:
        name_bpf(out, bpf_time)
    return out


def from_ptd() -> PerfData:
    """The module and the BPF program are loaded part-way."""
    out = begin()
    embed(out, 1, "[kernel.kallsyms]_text", TEXT)
    embed(out, 2, "[reader]", MODULE)
    out.mmap(500, 0, MODULE, PAGE, PAGE, "[reader]")
    name_bpf(out, 25_000)
    out.private(8, struct.pack("<QQiI", 25_000, BPF, 0, 0), CODE[BPF - TEXT:][:2])
    return out


def yielding(second_turn: bytes) -> PerfData:
    """The first thread yields to a sibling, and comes back."""
    out = from_perf()
    out.fork(200, PID, SIBLING, parent=PID)
    for time, leaves, comes in (20_000, PID, SIBLING), (40_000, SIBLING, PID):
        out.switch(time, PID, leaves, out=True)
        out.switch(time + 300, PID, comes)
    out.trace(psb(1000) + pge(AT["_start"]) + system_call("sys_yield") + second_turn)
    return out


def returns(*names: str) -> bytes:
    return b"".join(tip(AT[name]) for name in names)


def sibling_starts() -> bytes:
    """From the return of sched_in. It is found in a system call, and runs until it yields again."""
    return returns("y_return", "d_again") + tnt("0") + returns("e_return", "t_return", "t_done")\
        + fup(AT["t_done"]) + tip(AT["asm_timer_interrupt"]) + tnt("1") + tip(AT["t_done"]) + system_call("sys_yield")


def unbroken() -> bytes:
    """Tracing stays on, and the first switch has no timing packet at all."""
    return tnt("11111") + sibling_starts() + tsc(40_100) + tnt("111111") + tnt("101") \
        + tip(AT["u_again"]) + tnt("0") + tip(AT["u_done"]) + fup(AT["u_end"]) + PGD


def stopped() -> bytes:
    """Tracing stops in sched_out and starts in sched_in, in the same function."""
    stop = fup(AT["m_return"]) + PGD
    start = pge(AT["m_return"]) + returns("i_return", "s_return")
    return stop + tsc(20_200) + start + sibling_starts() + stop + psb(40_200) + start + returns("y_return", "d_again") \
        + tnt("0") + returns("e_return", "u_again") + tnt("0") + tip(AT["u_done"]) + fup(AT["u_end"]) + PGD


def signalled() -> PerfData:
    """The system call returns into a signal handler."""
    out = from_perf()
    out.trace(psb(1000) + pge(AT["_start"]) + system_call("hook") + tnt("101") + tip(AT["on_signal"])
              + tip(AT["__restore_rt"]) + system_call("hook") + tnt("101") + tip(AT["u_again"]) + tnt("0")
              + tip(AT["u_done"]) + fup(AT["u_end"]) + PGD)
    return out


def kernel_only() -> PerfData:
    out = from_perf()
    out.trace(psb(1000) + 2 * (pge(AT["entry_SYSCALL_64"]) + PIP + tip(MODULE) + tnt("101") + PGD))
    return out


def taking_turns(switches: int) -> PerfData:
    """Each system call writes CR3, calls the module up to 199 times, is interrupted, and yields to the other thread."""
    out = from_perf()
    out.fork(200, PID, SIBLING, parent=PID)
    packets = [psb(1000) + pge(AT["reader"])]
    for turn in range(switches):
        time = 20_000 * (turn + 1)
        out.switch(time, PID, SIBLING if turn % 2 else PID, out=True)
        out.switch(time + 300, PID, PID if turn % 2 else SIBLING)
        packets += [system_call("module_read"), (tnt("11") + tip(MODULE)) * (turn * 37 % 200),
                    fup(MODULE), tip(AT["asm_timer_interrupt"]), tnt("1"), tip(MODULE), tnt("11"), tip(AT["sys_yield"]),
                    tsc(time + 100), tnt("111111"), tnt("101"), tip(AT["u_again"]), tnt("1"),
                    psb(time + 1000, AT["reader"]) if turn % 5 == 4 else b""]
    out.trace(b"".join(packets) + fup(AT["reader"]) + PGD)
    return out


if len(sys.argv) > 1:
    write_kcore_folder(taking_turns(int(sys.argv[1])), "long.data")
write_kcore_folder(patched(from_perf()), "patched.data")
write_kcore_folder(patched(from_perf(bpf_time=25_000)), "late-bpf.data")
write_kcore_folder(patched(from_perf(bpf_time=0)), "early-bpf.data")
write_kcore_folder(yielding(unbroken()), "unbroken.data")
write_kcore_folder(yielding(stopped()), "stopped.data")
write_kcore_folder(signalled(), "signalled.data")
write_kcore_folder(kernel_only(), "kernel-only.data")
patched(from_perf()).write("no-code.data")
patched(from_ptd()).write("patched.bin")
