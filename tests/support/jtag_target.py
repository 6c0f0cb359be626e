"""An Arm debug port with some memory behind it, which OpenOCD reaches through its `remote_bitbang` adapter."""

import socket
import threading
from contextlib import contextmanager

IDCODE = 0x4BA00477
DEBUG_PORT, ACCESS_PORT, IDENTIFY = 0xA, 0xB, 0xE
# Each state of the test access port, with its successors for TMS low and high.
NEXT = {"reset": ("idle", "reset"), "idle": ("idle", "select dr")}
for register, other in (("dr", "select ir"), ("ir", "reset")):
    capture, shift, exit1, pause, exit2, update = (
        f"{name} {register}" for name in ("capture", "shift", "exit1", "pause", "exit2", "update")
    )
    NEXT |= {f"select {register}": (capture, other), capture: (shift, exit1), shift: (shift, exit1)}
    NEXT |= {exit1: (pause, update), pause: (pause, exit2), exit2: (shift, update), update: ("idle", "select dr")}


class DebugPort:
    def __init__(self, start, content):
        self.start, self.content = start, content
        self.state, self.instruction, self.bits, self.length = "reset", IDENTIFY, 0, 1
        self.control = self.bank = self.size = self.address = self.result = 0

    def clock(self, tms, tdi):
        is_access = self.instruction in (DEBUG_PORT, ACCESS_PORT)
        if self.state == "capture ir":
            self.bits, self.length = 1, 4
        elif self.state == "capture dr":
            self.bits, self.length = (self.result << 3 | 2, 35) if is_access else (IDCODE, 32)
        elif self.state.startswith("shift"):
            self.bits = self.bits >> 1 | tdi << (self.length - 1)
        self.state = NEXT[self.state][tms]
        if self.state == "reset":
            self.instruction = IDENTIFY
        elif self.state == "update ir":
            self.instruction = self.bits
        elif self.state == "update dr" and is_access:
            self.access(self.bits << 1 & 0xC, None if self.bits & 1 else self.bits >> 3)

    def access(self, register, written):
        if self.instruction == DEBUG_PORT:
            if written is None:  # each request to power up is granted at once
                self.result = (self.control | self.control << 1) * (register == 4)
            elif register == 4:
                self.control = written & 0x50000000
            elif register == 8:
                self.bank = written & 0xF0
        elif self.bank:
            self.result = 0x24770011 * (self.bank + register == 0xFC)
        elif register == 0:
            self.size = self.result = self.size if written is None else written & 7
        elif register == 4:
            self.address = self.result = self.address if written is None else written
        else:
            at = self.address // 4 * 4 - self.start
            self.result = int.from_bytes(self.content[at : at + 4], "little")
            self.address += 1 << self.size


@contextmanager
def serving(start, content):
    """Gives the port on this machine's loopback, which takes one connection."""

    def serve():
        port, was_high = DebugPort(start, content), False
        with server.accept()[0] as connection:
            while commands := connection.recv(4096):
                replies = b""
                for command in commands.decode():
                    if command == "R":
                        replies += b"%d" % (port.bits & 1)
                    elif command.isdigit():
                        if int(command) & 4 and not was_high:
                            port.clock(int(command) >> 1 & 1, int(command) & 1)
                        was_high = bool(int(command) & 4)
                connection.sendall(replies)

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]
