"""Prints bytes as debuggers and loggers do. test_memory_tools.py holds those that Debian has to the real tools."""

from functools import partial

ADDRESS = 0x20000400


def rows(content, size):
    return [(at, content[at : at + size]) for at in range(0, len(content), size)]


def text(row):
    return "".join(chr(byte) if 32 <= byte < 127 else "." for byte in row)


def words(content, size, signed=False):
    """A debugger reads on to the end of the last word."""
    content += b"\xa5" * (-len(content) % size)
    return [int.from_bytes(word, "little", signed=signed) for _, word in rows(content, size)]


def halves(row):
    return f"{row[:8].hex(' '):23}  {row[8:].hex(' '):23}"


def folded(lines):
    """Each line is an address and the rest. Repeats become one star."""
    for at, (address, rest) in enumerate(lines):
        if not at or rest != lines[at - 1][1]:
            yield address + rest
        elif at == 1 or rest != lines[at - 2][1]:
            yield "*"


def xxd(content, group=2, columns=16, little=False, case=str.lower):
    for at, row in rows(content, columns):
        groups = (part[::-1].hex().rjust(2 * group) if little else part.hex() for _, part in rows(row, group))
        yield f"{at:08x}: {case(' '.join(groups)):{2 * columns + (columns - 1) // group}}  {text(row)}"


def xxd_autoskip(content):
    lines = list(xxd(content))
    is_zero = [row == bytes(16) for _, row in rows(content, 16)]
    for at, line in enumerate(lines):
        if not (at and is_zero[at] and is_zero[at - 1]) or at == len(lines) - 1:
            yield line
        elif at == 1 or not is_zero[at - 2]:
            yield "*"


def xxd_include(content):
    listed = ",\n".join("  " + ", ".join(f"0x{byte:02x}" for byte in row) for _, row in rows(content, 12))
    yield from f"unsigned char y_bin[] = {{\n{listed}\n}};\nunsigned int y_bin_len = {len(content)};".split("\n")


def hexdump_canonical(content):
    yield from folded([(f"{at:08x}", f"  {halves(row)}  |{text(row)}|") for at, row in rows(content, 16)])
    yield f"{len(content):08x}"


def od(content, address="07o", value="06o", size=2, width=0):
    def spelled(row):
        values = words(row + bytes(-len(row) % size), size, signed=value.endswith("d"))
        return "".join(f" {each:{value}}" for each in values).ljust(width)

    yield from folded([(f"{at:{address}}", spelled(row)) for at, row in rows(content, 16)])
    yield f"{len(content):{address}}"


def gdb(content, size=1, value=None):
    values, count = words(content, size, signed=value == "d"), {1: 8, 2: 8, 4: 4, 8: 2}[size]
    for at, row in rows(values, count):
        spelled = (f"\t{each}" if value else f"\t0x{each:0{2 * size}x}" for each in row)
        yield f"{ADDRESS + at * size:#x} <arena{f'+{at * size}' * bool(at)}>:{''.join(spelled)}"


def gdb_print(content, spell):
    items, at = [], 0
    while at < len(content):
        count = len(content) - at - len(content[at:].lstrip(content[at : at + 1]))
        count = count if count > 10 else 1
        items.append(spell(content[at]) + f" <repeats {count} times>" * (count > 1))
        at += count
    yield f"$1 = {{{', '.join(items)}}}"


def jlink(content, size, with_text=False):
    yield f"J-Link>mem{'' if with_text else 8 * size} {ADDRESS:#x}, {len(words(content, size)):#x}"
    for at, row in rows(content, 16):
        spelled = "".join(f"{each:0{2 * size}X} " for each in words(row, size))
        yield f"{ADDRESS + at:08X} = " + (f"{halves(row).upper()}  {text(row)}" if with_text else spelled)


def openocd(content, size):
    for at, row in rows(content, 32):
        yield f"{ADDRESS + at:#010x}: " + "".join(f"{each:0{2 * size}x} " for each in words(row, size))


def esp_idf(content, with_text, tag="main"):
    for at, row in rows(content, 16):
        message = f"{ADDRESS + at:#x}   {halves(row)}  |{text(row)}|" if with_text else f"{row.hex(' ')} "
        yield f"\x1b[0;32mI ({98 + at // 32}) {tag}: {message}\x1b[0m"


def zephyr_row(row):
    return f"{halves(row)} |{text(row[:8]):8} {text(row[8:]):8}"


def zephyr_log(content, label="result"):
    yield f"[00:00:01.250,000] \x1b[0m<inf> main: {label}"
    yield from (" " * 31 + zephyr_row(row) for _, row in rows(content, 16))


FORMS = {
    "xxd": xxd,
    "xxd -g1": partial(xxd, group=1),
    "xxd -g4": partial(xxd, group=4),
    "xxd -e": partial(xxd, group=4, little=True),
    "xxd -u": partial(xxd, case=str.upper),
    "xxd -c7": partial(xxd, columns=7),
    "xxd -a": xxd_autoskip,
    "xxd -p": lambda content: (row.hex() for _, row in rows(content, 30)),
    "xxd -i": xxd_include,
    "hexdump -C": hexdump_canonical,
    "hexdump": partial(od, address="07x", value="04x", width=40),
    "od": od,
    "od -x": partial(od, value="04x"),
    "od -td1": partial(od, value="4d", size=1),
    "od -Ax -tx1": partial(od, address="06x", value="02x", size=1),
    "x/xb": gdb,
    "x/db": partial(gdb, value="d"),
    "x/ub": partial(gdb, value="u"),
    "x/xh": partial(gdb, size=2),
    "x/xw": partial(gdb, size=4),
    "x/dw": partial(gdb, size=4, value="d"),
    "x/xg": partial(gdb, size=8),
    "p/d": partial(gdb_print, spell=lambda byte: str(byte - 256 * (byte > 127))),
    "p/x": partial(gdb_print, spell=hex),
    "J-Link mem": partial(jlink, size=1, with_text=True),
    **{f"J-Link mem{8 * size}": partial(jlink, size=size) for size in (1, 2, 4)},
    **{f"md{letter}": partial(openocd, size=size) for letter, size in zip("bhw", (1, 2, 4), strict=True)},
    "ESP_LOG_BUFFER_HEX": partial(esp_idf, with_text=False),
    "ESP_LOG_BUFFER_HEXDUMP": partial(esp_idf, with_text=True),
    "LOG_HEXDUMP_INF": zephyr_log,
    "shell_hexdump": lambda content: (f"{at:08X}: {zephyr_row(row)}|" for at, row in rows(content, 16)),
}
WITHOUT_ADDRESSES = ("xxd -p", "xxd -i", "p/d", "p/x", "ESP_LOG_BUFFER_HEX", "LOG_HEXDUMP_INF")


def printed(form, content):
    return "".join(f"{line}\n" for line in FORMS[form](content))
