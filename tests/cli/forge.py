"""Prints small traces in perf's pipe layout that no recorder would write. It shares no code with ptdecode."""
import random
import struct
import sys
from typing import Callable, Iterable, Sequence

Records = Iterable[bytes]

PID, BASE, MAPPING_SIZE, PT_PMU = 4242, 0x10000000, 0x4000, 8
MMAP, COMM, MMAP2, SWITCH = 1, 3, 10, 14
ATTR, PRIVATE, AUXTRACE_INFO, AUXTRACE, COMPRESSED = 64, 65, 70, 71, 81
IMAGE, IMAGE_RANGE, IMAGE_NAME, IMAGE_LINK, JIT, LOSS = 4, 5, 6, 7, 8, 10
FROM_USER, HAS_BUILD_ID, TSC_TERM = 2, 1 << 14, 1 << 10
SYNC = b'\x02\x82' * 8 + b'\x99\x01\x02\x23'
NOP_AND_JUMP = b'\x90\xff\xe0'


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


def text(name: str) -> bytes:
    return padded(name.encode() + b'\0')


def record(kind: int, body: bytes = b'', misc: int = 0) -> bytes:
    return struct.pack('<IHH', kind, misc, 8 + len(body)) + body


def private(kind: int, body: bytes, tail: bytes = b'') -> bytes:
    return record(PRIVATE, struct.pack('<4sHHII', b'ptd!', kind, len(body), len(tail), 0) + body + padded(tail))


def event(ids: Sequence[int] = ()) -> bytes:
    sample_time, exclude_kernel = 1 << 2, 1 << 5
    attributes = struct.pack('<IIQ8xQ8xQ80x', PT_PMU, 128, TSC_TERM, sample_time, exclude_kernel)
    return record(ATTR, attributes + struct.pack(f'<{len(ids)}Q', *ids))


def header() -> bytes:
    """A tick of the TSC is a nanosecond."""
    info = struct.pack('<II6Q32x', 1, 0, PT_PMU, 0, 1, 0, 1, TSC_TERM)
    return b'PERFILE2' + struct.pack('<Q', 16) + event() + record(AUXTRACE_INFO, info)


def mapping(path: str, start: int = BASE, build_id: bytes = b'') -> bytes:
    return record(MMAP2, struct.pack('<iiQQQI20sII', PID, PID, start, MAPPING_SIZE, 0, len(build_id), build_id, 5, 2) +
                  text(path), FROM_USER | (HAS_BUILD_ID if build_id else 0))


def piece(packets: bytes, tid: int = PID) -> bytes:
    packets = padded(packets)
    return record(AUXTRACE, struct.pack('<QQQIiiI', len(packets), 0, 0, 0, tid, -1, 0)) + packets


def visits(*addresses: int) -> bytes:
    """Tracing comes on at each address, and goes off at the first branch after it."""
    return piece(SYNC + b''.join(b'\x71' + address.to_bytes(6, 'little') + b'\x01' for address in addresses))


def places(count: int) -> range:
    return range(BASE, BASE + count * MAPPING_SIZE, MAPPING_SIZE)


def maps(path: str, offset: str = '0', build_id: str = '') -> Records:
    """The code at this offset of a file runs."""
    return [mapping(path, build_id=bytes.fromhex(build_id)), visits(BASE + int(offset, 0))]


def timed(*steps: str) -> Records:
    """Each step is TIME:ADDRESS. Tracing comes on at the first, and indirect branches lead to the others."""
    packets = SYNC
    for index, step in enumerate(steps):
        time, address = (int(number, 0) for number in step.split(':'))
        packets += b'\x19' + time.to_bytes(7, 'little')
        packets += (b'\x6d' if index else b'\x71') + address.to_bytes(6, 'little')
    return [piece(packets + b'\x01')]


def image(kind: int, number: int, tail: bytes = b'') -> bytes:
    return private(kind, struct.pack('<QQ40x', number, len(NOP_AND_JUMP)), tail)


def named(number: int, path: str) -> bytes:
    return private(IMAGE_NAME, struct.pack('<QQ', number, 0), text(path))


def holds(*paths: str) -> Records:
    """It embeds a file of three bytes under each path."""
    stored_zstd_frame = b'\x28\xb5\x2f\xfd\x20\x03\x19\x00\x00' + NOP_AND_JUMP
    for number, (path, start) in enumerate(zip(paths, places(len(paths)))):
        yield image(IMAGE, number) + private(IMAGE_RANGE, struct.pack('<QQQ', number, 0, 3), stored_zstd_frame)
        yield named(number, path) + mapping(path, start)
    yield visits(*places(len(paths)))


def shares(path: str) -> Records:
    """Its code is in a shared file, at this path from the trace's folder."""
    return [image(IMAGE_LINK, 1, text(path)), named(1, 'app'), *maps('app')]


def generated(time: int, address: int, code: bytes) -> bytes:
    return private(JIT, struct.pack('<QQi4x', time, address, PID), code)


def rewrites(count: str, pages: str, threads: str, expected: str) -> Records:
    """Small functions are rewritten and run at random. Records have a page at first, and then the bytes that changed.

    The addresses that ran go to the file `expected`.
    """
    size, page, choose = 24, 4096, random.Random(1)
    instructions = [b'\x90', b'\x66\x90', b'\xb8\xeb\xfe\xc3\xe8', b'\x48\xb8' + b'\xc3' * 8]
    memory, seen = bytearray(int(pages) * page), set()
    packets = [bytearray() for _ in range(int(threads))]
    yield from (record(COMM, struct.pack('<ii8x', PID, PID + n)) for n in range(len(packets)))
    with open(expected, 'w') as addresses:
        for time in range(1, int(count) + 1):
            start, code = choose.randrange(len(memory) // size) * size, b''
            while len(code) < size - 12:
                print(f'{BASE + start + len(code):x}', file=addresses)
                code += choose.choice(instructions)
            print(f'{BASE + start + len(code):x}', file=addresses)
            code += b'\x0f\x05'
            changed = [at for at, byte in enumerate(code, start) if memory[at] != byte]
            memory[start:start + len(code)] = code
            for first in {start // page * page, (start + size - 1) // page * page} - seen:
                seen.add(first)
                yield generated(time, BASE + first, memory[first:first + page])
            if changed:
                cuts = changed[0], choose.choice(changed), changed[-1] + 1
                yield from (generated(time, BASE + a, memory[a:b]) for a, b in zip(cuts, cuts[1:]) if a < b)
            ring, now = choose.choice(packets), b'\x19' + time.to_bytes(7, 'little')
            if len(ring) % page < 16:
                ring += SYNC[:16] + now + SYNC[16:] + bytes(4)
            ring += now + b'\x71' + (BASE + start).to_bytes(6, 'little') + b'\x01'
    yield from (piece(bytes(ring), PID + n) for n, ring in enumerate(packets))


def loses(cause: str) -> Records:
    """One thread runs, and of another there is only a loss."""
    yield from (generated(0, BASE, NOP_AND_JUMP), visits(BASE), record(COMM, struct.pack('<ii8x', PID, PID + 1)))
    yield private(LOSS, struct.pack('<IiiI32x', 1, PID + 1, -1, int(cause)))


def overlaps(count: int) -> Records:
    """Anonymous memory is announced again and again over bytes of generated code."""
    each = 4096
    yield from (generated(0, BASE + 2 * n, b'\x90') for n in range(each))
    yield from repeated(mapping('//anon'), -(-count // each))


def repeated(data: bytes, count: int) -> Records:
    batch = 4096
    yield from (data * batch for _ in range(count // batch))
    yield data * (count % batch)


def compressed_records(count: int) -> Records:
    """As from perf record -z, in blocks that each repeat one byte for 128 KiB."""
    yield record(COMPRESSED, b'\x28\xb5\x2f\xfd\x00\x58')
    yield from repeated(record(COMPRESSED, b'\x02\x00\x10\x50' * 256), count // (256 << 17) + 1)


def many(what: str, number: str) -> Records:
    """It has this many of something."""
    count = int(number)
    makers: dict[str, Callable[[], Records]] = {
        'events': lambda: repeated(event(), count - 1),
        'event ids': lambda: (event(range(first, min(first + 4096, count))) for first in range(0, count, 4096)),
        'rings': lambda: (piece(b'', PID + n) for n in range(1, count)),
        'threads': lambda: (record(COMM, struct.pack('<ii8x', PID, PID + n)) for n in range(count)),
        'embedded files': lambda: (image(IMAGE, n) for n in range(count)),
        'mappings': lambda: repeated(record(MMAP, struct.pack('<iiQQQ', PID, PID, BASE, 1, 0) + text('a')), count),
        'overlaps of mappings': lambda: overlaps(count),
        'patches of the kernel': lambda: repeated(record(20, struct.pack('<QHH4x', 1 << 63, 0, 1)), count),
        'records': lambda: repeated(record(SWITCH), count - 1),
        'unpacked bytes': lambda: compressed_records(count),
    }
    yield from makers[what]()
    yield piece(SYNC)


STORIES: dict[str, Callable[..., Records]] = dict(maps=maps, timed=timed, holds=holds, shares=shares, many=many,
                                                  rewrites=rewrites, loses=loses)
if __name__ == '__main__':
    sys.stdout.buffer.write(header())
    sys.stdout.buffer.writelines(STORIES[sys.argv[1]](*sys.argv[2:]))
