"""`framescope engines` and `framescope hosts`."""

from __future__ import annotations

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.backends import load_backend
from workers.backends.base import Probe
from workers.cli.options import Json
from workers.cli.output import Reporter, print_json, print_table, say
from workers.core import hosts
from workers.core.errors import EngineError, EngineUnavailableError, UsageError
from workers.core.progress import Notice, report
from workers.engine.probes import list_runtimes
from workers.engine.self_test import Check, self_test

app = typer.Typer(add_completion=False)
hosts_app = typer.Typer(help="Name other interpreters and ssh machines.", no_args_is_help=True)
app.add_typer(hosts_app, name="hosts")

HostName = Annotated[str, typer.Argument(metavar="NAME", help="As in BACKEND@NAME/DEVICE.")]


@app.command()
def engines(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[RUNTIME]...", help="Default: all of them.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Run a small graph at each precision, against NumPy.")
    ] = False,
    host: Annotated[str, typer.Option("--host", help="Look on this host.")] = "",
    as_json: Json = False,
) -> None:
    """List the runtimes with their devices, precisions and options, or self-test them."""
    for name in names or ():
        load_backend(name)
    with Reporter() as reporter:
        found = list_runtimes(host, refresh=True)
        runtimes = {name: found[name] for name in names or found}
        if check:
            _require_available(runtimes, host, every=bool(names))
        checks = list(self_test(runtimes, host)) if check else []
        reporter.clear()
        reporter.failed = not all(result.passed for result in checks)
        if as_json:
            print_json([_entry(name, probe, host, checks) for name, probe in runtimes.items()])
        elif check:
            _print_checks(checks)
        else:
            _print_runtimes(runtimes, with_options=bool(names))


def _require_available(runtimes: dict[str, Probe], host: str, every: bool) -> None:
    absent = [name for name, probe in runtimes.items() if not probe.available]
    if absent and (every or len(absent) == len(runtimes)):
        raise EngineUnavailableError(
            f"Not available{f' on {host}' if host else ''}: {', '.join(absent)}.",
            "\n".join(runtimes[name].reason for name in absent),
        )


def _entry(name: str, probe: Probe, host: str, checks: list[Check]) -> dict[str, Any]:
    entry = {
        "name": name,
        "available": probe.available,
        "reason": probe.reason,
        "version": probe.version,
        "host": host,
        "devices": [
            {"id": device, "name": title, "variants": list(probe.variants[device])}
            for device, title in probe.devices.items()
        ],
        "options": dict(load_backend(name).option_help),
    }
    if checks:
        ours = [result for result in checks if result.engine.backend == name]
        entry["checks"] = [{**asdict(result), "engine": str(result.engine)} for result in ours]
    return entry


def _print_runtimes(runtimes: dict[str, Probe], with_options: bool = False) -> None:
    rows = [
        (name, probe.version, device, title, ", ".join(probe.variants[device]))
        for name, probe in runtimes.items()
        for device, title in probe.devices.items()
    ]
    if rows:
        print_table(("Runtime", "Version", "Device", "Name", "Variants"), rows)
    if absent := [(name, probe.reason) for name, probe in runtimes.items() if not probe.available]:
        if rows:
            print()
        print_table(("Unavailable", "Why, and what to install"), absent)
    for name in runtimes if with_options else ():
        print()
        print_table((f"Option of {name}", "Meaning"), load_backend(name).option_help.items())


def _print_checks(checks: list[Check]) -> None:
    rows = [
        (
            result.engine,
            "" if result.error is None else f"{result.error:.1e}",
            "passed" if result.passed else f"FAILED: {result.problem}",
        )
        for result in checks
    ]
    print_table(("Engine", "Error", "Result"), rows)


@hosts_app.command()
def add(
    name: HostName,
    ssh: Annotated[
        str, typer.Option(metavar="[USER@]MACHINE", help="Leave out for a local interpreter.")
    ] = "",
    python: Annotated[str, typer.Option(help="The interpreter that has the runtime.")] = "",
    setup: Annotated[str, typer.Option(help="A line for bash, run before Python starts.")] = "",
    port: Annotated[int | None, typer.Option(help="The ssh port.")] = None,
    ssh_config: Annotated[Path | None, typer.Option(help="Replaces ~/.ssh/config.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Change a known host.")] = False,
    connect: Annotated[bool, typer.Option(help="Look at once for its runtimes.")] = True,
) -> None:
    """Name a host. It is kept even if it cannot be reached now; the exit status is then 1."""
    if not (ssh or python or setup):
        raise UsageError("Give --ssh for another machine, or --python for another interpreter.")
    if not ssh and os.path.dirname(python):
        python = os.path.abspath(os.path.expanduser(python))  # not resolved: venvs are links
    config = os.path.abspath(os.path.expanduser(ssh_config)) if ssh_config else ""
    host = hosts.Host(name, ssh, python or hosts.Host.python, setup, port, config)
    hosts.save_host(host, replacing=name if replace else None)
    say(f"Saved the host {name}.")
    with Reporter() as reporter:
        try:
            runtimes = list_runtimes(name, refresh=True) if connect else {}
            reporter.clear()
            _print_runtimes(runtimes)
        except EngineError as error:
            report(Notice(str(error), failed=True))


@hosts_app.command("list")
def list_all(as_json: Json = False) -> None:
    """List the hosts. `framescope engines --host NAME` connects to one."""
    known = hosts.list_hosts()
    if as_json:
        print_json([asdict(host) for host in known])
    elif known:
        rows = [(host.name, host.place, host.python, host.setup) for host in known]
        print_table(("Host", "Where", "Interpreter", "Set-up line"), rows)
    else:
        say("No hosts yet. Add one with `framescope hosts add NAME --ssh USER@MACHINE`.")


@hosts_app.command()
def remove(name: HostName) -> None:
    """Forget a host. Nothing on the host itself is touched."""
    hosts.remove_host(name)
    say(f"Removed the host {name}.")
