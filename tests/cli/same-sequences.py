"""same-sequences.py [IPS]: compares what signal-everywhere left in native.out, native.err and recorded.out.

Every context and result of the recorded run must be one of the native run. With the recorded run's addresses, each
round must also have taken the path that ptrace saw natively, and the handler must stand just where its context says.
"""
import itertools
import sys


def read(name):
    lines = open(name).read().splitlines()
    return [int(word, 16) for word in lines[0].split()[1:]], lines[1:]


def without_repeats(path):
    return [address for address, _ in itertools.groupby(path)]


(native_base, start, end), native = read('native.out')
(base, _, _), recorded = read('recorded.out')
for line in sorted(set(recorded) - set(native)):
    sys.exit(f'not seen natively: {line}\n' + '\n'.join(other for other in set(native)
                                                        if other.split()[:3] == line.split()[:3]))
signals = [line for line in recorded if line.startswith('signal')]
contexts = {line for line in native if line.startswith('signal')}
print(len(signals), 'signals,', len(set(signals)), 'of', len(contexts), 'contexts')
assert len(signals) > len(contexts) and len(set(signals)) > 0.8 * len(contexts)

if len(sys.argv) > 1:
    names = without_repeats(line.split()[1] for line in native)
    stepped = [[int(word, 16) - native_base for word in line.split()[1:]]
               for line in open('native.err') if line.startswith('path')]
    paths = dict(zip(names, map(without_repeats, stepped)))
    addresses = (int(line, 16) - base for line in open(sys.argv[1]))
    interrupted = None
    for line in recorded:
        kind, name, place = line.split()[:3]
        if kind == 'signal':
            interrupted = int(place, 16)
            continue
        path, resumed = [], None
        next(address for address in addresses if start <= address < end)  # the store that starts it
        while path[-1:] != paths[name][-1:]:
            address = next(addresses)
            if not start <= address < end:
                address = resumed = next(address for address in addresses if start <= address < end)
            path.append(address)
        last = next(address for address in addresses if start <= address < end)  # the jump after it
        assert without_repeats(path) == paths[name] and len(path) <= len(stepped[names.index(name)]), (name, path)
        assert resumed == interrupted or interrupted == last, (name, resumed, interrupted)
        interrupted = None
