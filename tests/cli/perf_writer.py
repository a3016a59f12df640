"""Writes packets and sideband into a perf.data file with a ring for each CPU, for tests. Times are TSC values."""
import struct
import subprocess

PT_PMU, PT_ID = 8, 1
CYC, MTC, TSC = 1 << 1, 1 << 9, 1 << 10
MTC_PERIOD_SHIFT, TSC_PER_CRYSTAL = 14, 100
FROM_KERNEL, FROM_USER, EXEC, SWITCH_OUT = 1, 2, 1 << 13, 1 << 13
PGD, OVF = b"\x01", b"\x02\xf3"


def labels(*programs: str) -> dict[str, int]:
    listing = subprocess.check_output(["nm", *programs], text=True)
    return {row[2]: int(row[0], 16) for row in map(str.split, listing.splitlines()) if len(row) == 3}


def address(opcode: int, ip: int) -> bytes:
    return bytes([opcode | 3 << 5]) + (ip % 2 ** 48).to_bytes(6, "little")


def tip(ip: int) -> bytes:
    return address(0x0D, ip)


def pge(ip: int) -> bytes:
    return address(0x11, ip)


def fup(ip: int) -> bytes:
    return address(0x1D, ip)


def tnt(bits: str) -> bytes:
    return bytes([int(f"1{bits}0", 2)])


def tsc(time: int) -> bytes:
    crystal, fast = divmod(time, TSC_PER_CRYSTAL)
    return b"\x19" + time.to_bytes(7, "little") + struct.pack("<HHBH", 0x7302, crystal % 2 ** 16, 0, fast)


def psb(time: int, ip: int = 0) -> bytes:
    return b"\x02\x82" * 8 + tsc(time) + b"\x02\x03\x14\x00\x99\x01" + (fup(ip) if ip else b"") + b"\x02\x23"


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


def text(words: str) -> bytes:
    return padded(words.encode() + b"\0")


class PerfData:
    def __init__(self, config: int = TSC | MTC, kernel: bool = False, filters: str = "") -> None:
        self.config, self.kernel = config, kernel
        self.data = bytearray()
        self.positions: dict[int, int] = {}
        noretcomp, switch_records, nominal_ratio = 1 << 11, 2, 20
        info = struct.pack("<II17Q", 1, 0, PT_PMU, 0, 1, 0, 1, TSC, noretcomp, switch_records, 0, 1, MTC,
                           15 << MTC_PERIOD_SHIFT, TSC_PER_CRYSTAL, 1, CYC, nominal_ratio, len(filters))
        self.record(70, info + (text(filters) if filters else b""))

    def record(self, kind: int, body: bytes, misc: int = 0) -> None:
        self.data += struct.pack("<IHH", kind, misc, 8 + len(body)) + body

    def sideband(self, kind: int, body: bytes, time: int, pid: int, tid: int, misc: int = 0, cpu: int = 0) -> None:
        self.record(kind, padded(body) + struct.pack("<iiQQQ", pid, tid, time, cpu, PT_ID), misc)

    def private(self, kind: int, body: bytes, tail: bytes = b"") -> None:
        self.record(65, padded(b"ptd!" + struct.pack("<HHII", kind, len(body), len(tail), 0) + body + tail))

    def mmap(self, time: int, pid: int, start: int, size: int, offset: int, path: str) -> None:
        body = struct.pack("<iiQQQ", pid, max(pid, 0), start, size, offset) + text(path)
        self.sideband(1, body, time, pid, pid, FROM_KERNEL if pid <= 0 else FROM_USER)

    def execute(self, time: int, pid: int, name: str) -> None:
        self.sideband(3, struct.pack("<ii", pid, pid) + text(name), time, pid, pid, EXEC)

    def fork(self, time: int, pid: int, tid: int, parent: int) -> None:
        self.sideband(7, struct.pack("<iiiiQ", pid, parent, tid, parent, time), time, parent, parent)

    def switch(self, time: int, pid: int, tid: int, out: bool = False, cpu: int = 0) -> None:
        self.sideband(14, b"", time, pid, tid, SWITCH_OUT if out else 0, cpu)

    def trace(self, packets: bytes, cpu: int = 0, reference: int = 1) -> None:
        packets = padded(packets)
        position = self.positions.get(cpu, 0)
        self.positions[cpu] = position + len(packets)
        self.record(71, struct.pack("<QQQIiiI", len(packets), position, reference, cpu, -1, cpu, 0))
        self.data += packets

    def write(self, path: str) -> None:
        ip_tid_time_cpu_identifier, exclude_kernel, sample_id_all = 0x10087, 1 << 5, 1 << 18
        context_switch, pt_and_branch, auxtrace_feature = 1 << 26, 1 | 1 << 13, 1 << 18
        flags = sample_id_all | context_switch | (0 if self.kernel else exclude_kernel)
        attribute = struct.pack("<IIQQQQQ", PT_PMU, 128, self.config | pt_and_branch, 1, ip_tid_time_cpu_identifier, 0,
                                flags).ljust(128, b"\0")
        header_size, entry_size = 104, 144
        data_at = header_size + 8 + entry_size
        with open(path, "wb") as file:
            file.write(b"PERFILE2" + struct.pack("<12Q", header_size, entry_size, header_size + 8, entry_size, data_at,
                                                 len(self.data), 0, 0, auxtrace_feature, 0, 0, 0))
            file.write(struct.pack("<Q", PT_ID) + attribute + struct.pack("<QQ", header_size, 8) + self.data)
            file.write(struct.pack("<QQQ", data_at + len(self.data) + 16, 8, 0))
