"""The command that runs a piece of Python on a host, and what its failures mean."""

from __future__ import annotations

import os
import shlex
from typing import IO

from workers.core.errors import EngineCrashedError, EngineUnavailableError
from workers.core.hosts import Host

START_MARK = b"--framescope-starts-here--\n"
RECONNECT = "Try again to reconnect."
_MAX_BANNER_BYTES = 1 << 20
_SSH_FAILED = 255

# Host keys are left to the user's config: in batch mode, ssh refuses what it would ask about.
_SSH_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=4",
    "ClearAllForwardings=yes",  # no listening port, whatever the config says
    "ControlMaster=no",  # joins a shared connection, but never leaves one behind
    "ForwardX11=no",
    "RemoteCommand=none",
)
_REMEDIES = (
    ("IDENTIFICATION HAS CHANGED", "Its host key has changed. Ask its administrator why."),
    ("Host key verification failed", "Connect once with ssh in a terminal, and check its key."),
    ("Permission denied (", "Framescope asks for no password: give ssh a key or an agent."),
)


def python_command(host: Host, code: str) -> list[str]:
    """The arguments that run `code` on `host`. Its output follows `START_MARK`.

    Keep `code` to a few kilobytes, since it travels in the command line; send the rest as input.
    """
    program = f"import os;os.write(1,{START_MARK!r})\n{code}".encode().hex()
    # As `python -P`, which old interpreters lack. Hex passes through any login shell unchanged.
    line = f'import sys;sys.path[:]=filter(None,sys.path);exec(bytes.fromhex("{program}"))'
    if not host.ssh and not host.setup:
        return [os.path.expanduser(host.python), "-c", line]
    home = "~/" if host.python.startswith("~/") else ""
    script = f"exec {home}{shlex.quote(host.python.removeprefix(home))} -c {shlex.quote(line)}"
    if host.setup:
        script = f"eval {shlex.quote(host.setup)} </dev/null >&2 && {script}"
        if not host.ssh:
            return ["bash", "-c", script]
        script = f"exec bash -c {shlex.quote(script)}"
    command = ["ssh", "-T", *(f"-o{option}" for option in _SSH_OPTIONS)]
    if host.ssh_config:
        command += ["-F", os.path.expanduser(host.ssh_config)]
    if host.port:
        command += ["-p", str(host.port)]
    return [*command, "--", host.ssh, script]


def skip_banner(output: IO[bytes]) -> bool:
    """Read past whatever the login printed. False if the code never started."""
    left = _MAX_BANNER_BYTES
    while left > 0 and (line := output.readline(left)):
        if line.endswith(START_MARK):
            return True
        left -= len(line)
    return False


def cannot_start(host: Host, status: int | None, stderr: str) -> EngineUnavailableError:
    cause = _last_words(stderr, status)
    if host.ssh and status == _SSH_FAILED:
        usual = f"Check that `ssh {host.ssh}` works in a terminal."
        remedy = next((remedy for sign, remedy in _REMEDIES if sign in stderr), usual)
        return EngineUnavailableError(f"Cannot reach the host {host.name}: {cause}", remedy)
    return EngineUnavailableError(
        f"Cannot start {host.python} on the host {host.name}: {cause}",
        "Check the host's interpreter and its set-up line.",
    )


def ended_early(host: Host, status: int | None, stderr: str) -> EngineCrashedError:
    if host.ssh and status == _SSH_FAILED:
        what = f"The link to the host {host.name} was lost"
    else:
        what = f"Python on the host {host.name} ended"
    return EngineCrashedError(f"{what}: {_last_words(stderr, status)}", RECONNECT)


def _last_words(stderr: str, status: int | None) -> str:
    lines = stderr.strip().splitlines()
    return f"{lines[-1].strip().rstrip('.')}." if lines else f"exit status {status}."
