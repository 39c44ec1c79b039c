"""How fdbcli reads and prints bytes."""

import re

_PIECE = re.compile(rb'\\x[0-9a-fA-F]{2}|\\["\\ ;]|.', re.DOTALL)


class MalformedError(Exception):
    """The last of `commands` is the one that is cut short. Those before it are whole."""

    def __init__(self, cause: str, commands: list[list[bytes]]):
        super().__init__(cause)
        self.commands = commands


def split_commands(line: str) -> list[list[bytes]]:
    commands: list[list[bytes]] = [[]]
    word: bytes | None = None
    is_quoted = False
    for piece in _PIECE.findall(line.encode() + b";"):
        if piece == b"\\":
            raise MalformedError("malformed escape sequence", commands)
        if not is_quoted and piece in (b";", b" ", b"\t", b"\r", b"\n"):
            if word is not None:
                commands[-1].append(word)
            word = None
            if piece == b";":
                commands.append([])
        elif piece == b'"':
            is_quoted, word = not is_quoted, word or b""
        else:
            word = (word or b"") + _decode(piece)
    if word is not None:
        commands[-1].append(word.removesuffix(b";"))
        raise MalformedError("unterminated quote", commands)
    return [command for command in commands if command]


def escape(data: bytes) -> str:
    """As one word of a command."""
    return "".join(chr(b) if 32 < b < 127 and b not in b'";\\' else f"\\x{b:02x}" for b in data)


def echo(data: bytes) -> str:
    """As a word of a command is repeated after `>>>`."""
    return printable(data).replace('"', '\\"').replace(" ", "\\x20")


def printable(data: bytes) -> str:
    """As a key or a value is printed."""
    doubled = data.replace(b"\\", b"\\\\")
    return "".join(chr(b) if 32 <= b < 127 else f"\\x{b:02x}" for b in doubled)


def read_range(output: str) -> dict[bytes, bytes]:
    """The pairs that `getrange` printed."""
    pairs = re.findall(r"^`(.*?)' is `(.*)'$", output, re.MULTILINE)
    return {_unescape(key): _unescape(value) for key, value in pairs}


def _unescape(text: str) -> bytes:
    return b"".join(map(_decode, _PIECE.findall(text.encode())))


def _decode(piece: bytes) -> bytes:
    return bytes([int(piece[2:], 16)]) if len(piece) == 4 else piece[-1:]
