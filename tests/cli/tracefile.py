"""Takes a perf.data apart and changes it, for tests. It shares no code with ptdecode."""
import struct
import sys
from collections.abc import Callable, Iterator

PRIVATE, AUXTRACE, MMAP2 = 65, 71, 10
INFO, CHECKSUM = 1, 2
CRC_TABLE = list(range(256))
for _ in range(8):
    CRC_TABLE = [word >> 1 ^ (0x82f63b78 if word & 1 else 0) for word in CRC_TABLE]


def crc32c(data: bytearray) -> int:
    crc = 0xffffffff
    for byte in data:
        crc = CRC_TABLE[(crc ^ byte) & 0xff] ^ crc >> 8
    return crc ^ 0xffffffff


def read(path: str) -> bytearray:
    with open(path, 'rb') as file:
        return bytearray(file.read())


def records(data: bytearray) -> Iterator[tuple[int, int, int, int]]:
    """Yields each record's offset, size, type and private kind."""
    start, size = (16, len(data) - 16) if data[8] == 16 else struct.unpack_from('<QQ', data, 40)
    at = start
    while at < start + size:
        kind, _, length, word = struct.unpack_from('<IHHQ', data + bytes(8) if at + 16 > len(data) else data, at)
        length += word if kind == AUXTRACE else 0
        yield at, length, kind, word >> 32 & 0xffff if kind == PRIVATE else 0
        at += length


def pieces(data: bytearray) -> Iterator[tuple[int, int]]:
    """Yields the offset and size of the PT bytes in each AUXTRACE record."""
    for at, length, kind, _ in records(data):
        if kind == AUXTRACE:
            yield at + 48, length - 48 - struct.unpack_from('<I', data, at + 44)[0]


def raw(path: str) -> None:
    """Prints the PT bytes alone."""
    data = read(path)
    for at, size in pieces(data):
        sys.stdout.buffer.write(data[at:at + size])


def spans(path: str) -> None:
    """Prints the offset and size of each piece of PT bytes."""
    for at, size in pieces(read(path)):
        print(at, size)


def base(path: str, suffix: str) -> None:
    """Prints where the file with this ending was loaded, if its code's address equals its offset."""
    data = read(path)
    for at, length, kind, _ in records(data):
        if kind == MMAP2 and data[at + 72:at + length].split(b'\0')[0].endswith(suffix.encode()):
            start, _, offset = struct.unpack_from('<QQQ', data, at + 16)
            return print(hex(start - offset))
    sys.exit(f'{path} does not map {suffix}')


def flip(path: str, offset: str) -> None:
    data = read(path)
    data[int(offset)] ^= 0xff
    sys.stdout.buffer.write(data)


def print_mended(data: bytearray, before: bytearray) -> None:
    """Prints the changed trace with its checksums made right again."""
    for at, _, _, private in records(data):
        size = struct.unpack_from('<Q', data, at + 24)[0] if private == CHECKSUM else 0
        if data[at - size:at] != before[at - size:at]:
            struct.pack_into('<I', data, at + 32, crc32c(data[at - size:at]))
    sys.stdout.buffer.write(data)


def version(path: str, major: str, minor: str) -> None:
    """Prints the trace as if that version of the format had written it."""
    data = read(path)
    info = next(at for at, _, _, private in records(data) if private == INFO)
    struct.pack_into('<HH', data, info + 24, int(major), int(minor))
    print_mended(data, read(path))


def rename(path: str, old: str, new: str) -> None:
    """Prints the trace with a path replaced by one that is no longer."""
    assert len(new) <= len(old)
    before = read(path)
    data = before.replace(old.encode() + b'\0', new.encode().ljust(len(old) + 1, b'\0'))
    assert data != before
    print_mended(data, before)


if __name__ == '__main__':
    commands: list[Callable[..., None]] = [raw, spans, base, flip, version, rename]
    {command.__name__: command for command in commands}[sys.argv[1]](*sys.argv[2:])
