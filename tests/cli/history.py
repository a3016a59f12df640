#!/usr/bin/python3
"""Compares a trace of tests/programs/random-history.c with what the program says that it did.

usage: history.py TRUTH TRACE

For each thread, every stretch of the trace without a gap must be a stretch of the true run, in order, and the last must
be its end unless a gap follows. Prints the calls seen, the calls made, and the causes of the gaps.
"""
import collections
import json
import re
import struct
import subprocess
import sys

LOG_BYTES = 65536


def read_truth(path: str) -> dict[int, str]:
    runs: dict[int, str] = collections.defaultdict(str)
    with open(path, "rb") as file:
        for _ in range(struct.unpack("<q", file.read(8))[0]):
            log = file.read(LOG_BYTES)
            tid, count = struct.unpack_from("<ii", log)
            runs[tid] += log[8:8 + count].decode()
    return runs


def read_trace(path: str) -> tuple[dict[int, str], set[str]]:
    """A gap is a space."""
    runs: dict[int, str] = collections.defaultdict(str)
    causes = set()
    command = ["ptdecode", path, "--format", "branches", "--json", "--verify"]
    for line in subprocess.check_output(command, stderr=subprocess.DEVNULL).splitlines():
        if not re.search(rb'"gap"|"to_function":"(mark|plugin)_', line):
            continue
        event = json.loads(line)
        if event["type"] == "gap":
            runs[event["tid"]] += " "
            causes.add(event["cause"])
        elif event["kind"] in ("call", "jmp"):
            runs[event["tid"]] += event["to_function"][-1]
    return runs, causes


def check(tid: int, seen: str, truth: str) -> None:
    done = 0
    stretches = seen.split(" ")
    for stretch in stretches[:-1]:
        done = truth.find(stretch, done)
        if done < 0:
            sys.exit(f"thread {tid} never ran {stretch} there\n  seen  {seen}\n  truth {truth}")
        done += len(stretch)
    if not truth[done:].endswith(stretches[-1]):
        sys.exit(f"thread {tid} did not end with {stretches[-1]}\n  seen  {seen}\n  truth {truth}")


def main() -> None:
    truth = read_truth(sys.argv[1])
    runs, causes = read_trace(sys.argv[2])
    for tid, seen in runs.items():
        check(tid, seen, truth[tid])
    print(sum(len(run.replace(" ", "")) for run in runs.values()), sum(map(len, truth.values())), *sorted(causes))


main()
