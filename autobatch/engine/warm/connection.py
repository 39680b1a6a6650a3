"""How a call and the warm engine find and trust each other, and what they say beside events."""

import os
import secrets
import socket
import struct
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, answer_challenge, deliver_challenge
from typing import Any, NamedTuple, Self

VARIABLE = "RELAX_WARM"
"""It holds the address. Only its owner can read a process's environment."""
CARDS = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NVIDIA_TF32_OVERRIDE")
"""The variables that decide which card computes, and how."""


class Address(NamedTuple):
    name: str
    key: str

    @classmethod
    def new(cls) -> Self:
        return cls(f"relax-warm-{secrets.token_hex(8)}", secrets.token_hex(32))

    @classmethod
    def inherited(cls) -> Self | None:
        name, _, key = os.environ.get(VARIABLE, "").partition(":")
        return cls(name, key) if name else None

    def __str__(self) -> str:
        return f"{self.name}:{self.key}"

    def path(self, batched: bool) -> str:
        """An abstract socket is no file, so not even SIGKILL leaves one behind."""
        return f"\0{self.name}-{'batched' if batched else 'serial'}"

    def listen(self, batched: bool) -> socket.socket:
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(self.path(batched))
        listener.listen(socket.SOMAXCONN)
        return listener

    def connect(self, batched: bool) -> Connection:
        connection = Client(self.path(batched), "AF_UNIX")
        if not is_own(connection):
            raise AuthenticationError("it belongs to another user")
        answer_challenge(connection, self.key.encode())
        deliver_challenge(connection, self.key.encode())
        return connection

    def authenticate(self, connection: Connection) -> None:
        """Do the engine's half of `connect`. Nothing is unpickled before it."""
        deliver_challenge(connection, self.key.encode())
        answer_challenge(connection, self.key.encode())


def accept(listener: socket.socket) -> Connection | None:
    """Return None for another user, since an abstract socket has no permissions of its own."""
    connection = Connection(listener.accept()[0].detach())
    return connection if is_own(connection) else None


def is_own(connection: Connection) -> bool:
    with socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as peer:
        credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


class Returned(NamedTuple):
    """The message that ends a method's events."""

    value: Any
    statistics: dict[str, Any] | None
    """The call's figures so far, so that its report needs no engine that may have died."""


class EngineLost(Exception):
    """The engine cannot serve a call, or can no longer. The message says why."""


def variables(names: tuple[str, ...]) -> dict[str, str]:
    return {name: os.environ.get(name, "unset") for name in names}
