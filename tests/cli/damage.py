"""damage.py cut|flip COUNT TRACE: damages the trace in COUNT places, one at a time, and judges each decode.

A decode has 10 s of CPU time and 1 GB of address space. It must give the whole trace's flow, or else say what is wrong
and list no branch that the whole trace lacks. Prints each decode that does not, and then how many ended in each way.
"""
import collections
import itertools
import os
import random
import re
import subprocess
import sys
from collections.abc import Iterable

import tracefile

# The cap is on CPU time so that a busy machine does not matter. The sanitizers reserve terabytes.
CAPS = ['timeout', '300', 'prlimit', '--cpu=10'] + ([] if os.getenv('PTD_SANITIZED') else [f'--as={10**9}'])
EXIT_UNDECODABLE, EXIT_GAPS = 1, 3
BRANCH = re.compile(rb' ([0-9a-f]{6,}) .*=> +([0-9a-f]{6,})')
Decode = subprocess.CompletedProcess[bytes]


def decode(path: str) -> Decode:
    return subprocess.run(CAPS + ['ptdecode', path, '-j2', '--strict', '--format', 'branches'], capture_output=True)


def regions(data: bytearray) -> list[list[range]]:
    """Ranges of offsets, by what they hold. Places chosen evenly would nearly all fall into embedded code."""
    if not data.startswith(b'PERFILE2'):
        return [[range(32)], [range(len(data) - 32, len(data))]] + [[range(len(data))]] * 8
    records = list(tracefile.records(data))
    found: dict[object, list[range]] = collections.defaultdict(list)
    found['header'] = [range(records[0][0])]
    for at, length, kind, private in records:
        found[kind, private, 'head'].append(range(at, at + min(length, 16)))
        found[kind, private, 'rest'].append(range(at + min(length, 16), at + length))
    found['index'] = [range(at + length, len(data))]
    pieces = [range(at, at + size) for at, size in tracefile.pieces(data)]
    return [ranges for ranges in found.values() if all(ranges)] + [pieces] * 8 + [found['header']] * 3


def places(data: bytearray, count: int, chance: random.Random) -> list[int]:
    chosen: set[int] = set()
    turns = itertools.cycle(regions(data))
    while len(chosen) < count:
        chosen.add(chance.choice(chance.choice(next(turns))))
    return sorted(chosen)


def addresses(lines: Iterable[bytes]) -> set[tuple[bytes, ...]]:
    """The two ends of each branch among these lines."""
    return {found.groups() for line in lines if (found := BRANCH.search(line))}


def judge(result: Decode, whole: Decode) -> str:
    """Returns how the decode ended, in capitals if it should not have."""
    if result.returncode == 0:
        return 'same flow' if result.stdout == whole.stdout else 'SILENTLY DIFFERENT'
    if result.returncode not in (EXIT_UNDECODABLE, EXIT_GAPS) or re.search(rb'Sanitizer|runtime error', result.stderr):
        return f'STATUS {result.returncode}'
    if not re.search(rb'damaged|truncated|is empty|format version|no Intel PT', result.stderr):
        return 'UNEXPLAINED'
    lines = whole.stdout.splitlines()
    changed = addresses(set(result.stdout.splitlines()).difference(lines))
    if changed and changed - addresses(lines):
        return 'INVENTED A BRANCH'
    return 'reported' if result.returncode == EXIT_GAPS else 'refused'


def main(how: str, count: str, path: str) -> bool:
    data, whole, chance = tracefile.read(path), decode(path), random.Random(1)
    assert whole.returncode == 0 and addresses(whole.stdout.splitlines()), whole.stderr
    outcomes: collections.Counter[str] = collections.Counter()
    for at in places(data, int(count), chance):
        mask = chance.choice((0xff, 1 << chance.randrange(8)))
        with open('damaged.bin', 'wb') as file:
            file.write(data[:at] if how == 'cut' else data[:at] + bytes([data[at] ^ mask]) + data[at + 1:])
        result = decode('damaged.bin')
        outcome = judge(result, whole)
        outcomes[outcome] += 1
        if outcome.isupper():
            print(f'{how} at {at}, mask {mask}: {outcome}: {result.stderr[:300]!r}')
    print(', '.join(f'{number} {outcome}' for outcome, number in sorted(outcomes.items())))
    return any(outcome.isupper() for outcome in outcomes)


if __name__ == '__main__':
    sys.exit(main(*sys.argv[1:]))
