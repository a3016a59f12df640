#!/usr/bin/python3
"""Writes the ratio of the TSC to the crystal clock into a perf.data.

usage: set-crystal.py FILE RATIO

perf record asks CPUID for it, and QEMU's CPU has no answer. Without it no decoder can tell the time from MTC packets.
"""
import struct
import sys

DATA_SECTION = 40  # in the file's header
AUXTRACE_INFO = 70
TSC_CTC_NUMERATOR = 16 + 12 * 8  # in that record; the denominator follows

with open(sys.argv[1], "r+b") as file:
    data = file.read()
    offset = struct.unpack_from("<Q", data, DATA_SECTION)[0]
    while (header := struct.unpack_from("<IHH", data, offset))[0] != AUXTRACE_INFO:
        offset += header[2]
    file.seek(offset + TSC_CTC_NUMERATOR)
    file.write(struct.pack("<QQ", int(sys.argv[2]), 1))
