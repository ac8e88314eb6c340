"""Named hosts: other local interpreters, and machines that the system's ssh can reach."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, fields
from itertools import takewhile
from pathlib import Path
from typing import Any

from workers.core.errors import InputError, UsageError
from workers.core.paths import config_dir
from workers.core.storage import locked, read_edited, typo, write_versioned
from workers.core.text import read_text

FORMAT_VERSION = 1
MAX_FIELD_CHARACTERS = 4000

_NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_DESTINATION = re.compile(r"(\w[\w.@-]*@)?[\w:][\w.:-]*", re.ASCII)


@dataclass(frozen=True)
class Host:
    """Checked when it is made, so that no field but `setup` can become an option or a command."""

    name: str
    ssh: str = ""  # `[USER@]MACHINE` or an alias of the ssh config; empty: this machine
    python: str = "python3"
    setup: str = ""  # a line for bash, run before the interpreter
    port: int | None = None
    ssh_config: str = ""  # replaces ~/.ssh/config

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise UsageError(
                f"{self.name[:80]!r} cannot name a host.",
                "Use up to 64 letters, digits, dots, dashes and underscores, such as lab-2.",
            )
        for what, text in (
            ("ssh destination", self.ssh),
            ("interpreter", self.python),
            ("set-up line", self.setup),
            ("ssh config file", self.ssh_config),
        ):
            if len(text) > MAX_FIELD_CHARACTERS or not text.replace("\t", " ").isprintable():
                raise UsageError(
                    f"The {what} must be one line of up to {MAX_FIELD_CHARACTERS:,} characters."
                )
        if self.ssh and not _DESTINATION.fullmatch(self.ssh):
            raise UsageError(
                f"{self.ssh!r} is not an ssh destination.",
                "Write MACHINE, USER@MACHINE or an alias. Other settings go in the ssh config.",
            )
        if not self.python or self.python.startswith("-"):
            raise UsageError(f"{self.python!r} is not the name or path of an interpreter.")
        if self.port is not None and not (isinstance(self.port, int) and 0 < self.port < 65536):
            raise UsageError(f"The port must be from 1 to 65535, not {self.port}.")
        if not self.ssh and (self.port or self.ssh_config):
            raise UsageError("A port or an ssh config file needs an ssh destination.")

    @property
    def place(self) -> str:
        if not self.ssh:
            return "this machine"
        return f"{self.ssh}, port {self.port}" if self.port else self.ssh


def hosts_file() -> Path:
    return config_dir() / "hosts.json"


def list_hosts() -> list[Host]:
    """A typo in the file raises `InputError`, so nothing is saved over it."""
    hosts: list[Host] = []
    for entry in read_edited(hosts_file(), FORMAT_VERSION, "hosts", list[Any]()):
        hosts.append(_host(entry, hosts))
    return hosts


def _host(entry: Any, earlier: list[Host]) -> Host:
    keys = [field.name for field in fields(Host)]
    if not isinstance(entry, dict):
        raise typo(hosts_file(), f"host number {len(earlier) + 1} is not of the form {{}}")
    for key, value in entry.items():
        if key not in keys:
            raise _typo(len(earlier), f"a host has no {key[:80]!r}, but {', '.join(keys)}", key)
        if not isinstance(value, int | None if key == "port" else str):
            wanted = "a number without quotes" if key == "port" else "text in quotes"
            raise _typo(len(earlier), f"{key!r} must be {wanted}", key)
    if "name" not in entry or any(host.name == entry["name"] for host in earlier):
        raise _typo(len(earlier), "this host needs a name of its own", "name")
    try:
        return Host(**entry)
    except UsageError as error:
        raise _typo(len(earlier), error.message) from error


def _typo(number: int, cause: str, key: str | None = None) -> InputError:
    """At the line of that key in the file's host of that number, or else where the host starts."""
    text = read_text(hosts_file())
    tokens = list(re.finditer(r'"(?:[^"\\]|\\.)*"|\{', text))
    start = [n for n, token in enumerate(tokens) if token[0] == "{"][number + 1]
    own = takewhile(lambda token: token[0] != "{", tokens[start + 1 :])
    place = next((token for token in own if token[0] == f'"{key}"'), tokens[start])
    return typo(hosts_file(), cause, text.count("\n", 0, place.start()) + 1)


def find_host(name: str) -> Host:
    hosts = {host.name: host for host in list_hosts()}
    if name not in hosts:
        known = f"Hosts: {', '.join(hosts)}. " if hosts else ""
        raise UsageError(
            f"There is no host named {name!r}.",
            f"{known}Add one in the Engines dialog, or with `framescope hosts add`.",
        )
    return hosts[name]


def save_host(host: Host, replacing: str | None = None) -> None:
    """Add a host, or put it in the place of the one named `replacing`."""
    with locked(hosts_file().with_suffix(".lock"), "the list of hosts"):
        others = [other for other in list_hosts() if other.name != replacing]
        if any(other.name == host.name for other in others):
            raise UsageError(
                f"There is already a host named {host.name!r}.", "Replace it, or use another name."
            )
        _write([*others, host])


def remove_host(name: str) -> None:
    with locked(hosts_file().with_suffix(".lock"), "the list of hosts"):
        find_host(name)
        _write([host for host in list_hosts() if host.name != name])


def _write(hosts: list[Host]) -> None:
    ordered = sorted(hosts, key=lambda host: host.name)
    write_versioned(hosts_file(), FORMAT_VERSION, {"hosts": [asdict(host) for host in ordered]})
