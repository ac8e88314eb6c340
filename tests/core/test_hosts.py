import io
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import REPOSITORY
from tests.support.sshd import SshServer
from workers.core import hosts
from workers.core.errors import (
    EngineCrashedError,
    EngineUnavailableError,
    InputError,
    NewerFormatError,
    UsageError,
)
from workers.core.hosts import Host
from workers.engine.remote.backend import open_link
from workers.rpc import ssh
from workers.rpc.ssh import START_MARK, python_command, skip_banner

ECHO = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with SshServer(tmp_path_factory.mktemp("sshd")) as running:
        yield running


@pytest.fixture(params=["local", "ssh"])
def make_host(request, server):
    if request.param == "ssh":
        return server.host
    return lambda python=sys.executable, **fields: Host("lab", python=str(python), **fields)


def run_python(host, code, given=b""):
    """What `code` prints on `host`, or else the error that explains its end."""
    process = subprocess.run(python_command(host, code), input=given, capture_output=True)
    stream = io.BytesIO(process.stdout)
    started = skip_banner(stream)
    if process.returncode:
        explain = ssh.ended_early if started else ssh.cannot_start
        raise explain(host, process.returncode, process.stderr.decode())
    return stream.read()


def test_hosts_are_added_replaced_and_removed():
    hosts.save_host(Host("b", "me@b.example"))
    hosts.save_host(Host("a"))
    with pytest.raises(UsageError, match="already"):
        hosts.save_host(Host("a", "other"))
    hosts.save_host(Host("c", "me@c.example", port=22), replacing="b")
    assert hosts.list_hosts() == [Host("a"), Host("c", "me@c.example", port=22)]
    hosts.remove_host("a")
    with pytest.raises(UsageError, match="Hosts: c"):
        hosts.find_host("a")


def test_the_version_1_sample_opens():
    shutil.copytree(REPOSITORY / "tests/samples/hosts-v1", hosts.hosts_file().parent)
    assert hosts.find_host("lab").place == "me@lab.example, port 2222"
    assert hosts.find_host("trt10").python == "/opt/trt10/bin/python"


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ('"port": 22', '"port": 22,', "line 6: a comma"),
        ('"port": 22', '"port" 22', "line 6: not valid JSON"),
        ('"port"', '"prot"', "line 6: a host has no 'prot'"),
        ("22", '"22"', "line 6: 'port' must be a number"),
        ('"b"', "1", "line 4: 'name' must be text"),
        ('"b"', '"a"', "line 4: this host needs a name"),
        ("me@b", "-v", "line 3: '-v' is not an ssh destination"),
        ('"hosts"', '"host"', "line 1: 'host' is neither"),
    ],
)
def test_a_typo_is_named_with_its_line_and_nothing_is_lost(right, wrong, message):
    text = """{"version": 1, "hosts": [
        {"name": "a", "setup": "f() { :; }"},
        {
          "name": "b",
          "ssh": "me@b",
          "port": 22
        }]}"""
    path = hosts.hosts_file()
    path.parent.mkdir()
    path.write_text(text.replace(right, wrong))
    for use in (hosts.list_hosts, lambda: hosts.save_host(Host("c"))):
        with pytest.raises(InputError, match=f"hosts.json, {message}"):
            use()
    assert path.read_text() == text.replace(right, wrong)
    path.write_text(text, "utf-16", newline="\r\n")
    assert [host.name for host in hosts.list_hosts()] == ["a", "b"]


def test_a_newer_list_is_left_alone():
    path = hosts.hosts_file()
    path.parent.mkdir()
    path.write_text('{"version": 2}')
    with pytest.raises(NewerFormatError):
        hosts.save_host(Host("a"))
    assert path.read_text() == '{"version": 2}'


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "../x"},
        {"name": "a\n"},
        {"ssh": "-oProxyCommand=x"},
        {"ssh": "me@-x"},
        {"ssh": "a b"},
        {"ssh": "$(x)"},
        {"python": "-c"},
        {"python": ""},
        {"setup": "a\nb"},
        {"ssh": "a", "port": 70000},
        {"port": 22},
    ],
)
def test_fields_that_could_mean_something_else_are_refused(fields):
    with pytest.raises(UsageError):
        Host(**{"name": "lab", **fields})


@given(st.text("ab-@:. ;$`'\"=\n", min_size=1, max_size=8))
def test_a_destination_is_never_an_option(text):
    with suppress(UsageError):
        command = python_command(Host("lab", text), "")
        assert command[-3:-1] == ["--", text]
        assert not set(text) & set(" ;$`'\"=\n")
        assert "HostKey" not in " ".join(command)


def test_bytes_pass_unchanged_after_a_banner(make_host):
    data = bytes(range(256)) * 1000 + b"\n~.\n" + START_MARK
    assert run_python(make_host(setup="echo hello; cat"), ECHO, data) == data


def test_the_set_up_line_runs_first(make_host):
    host = make_host(setup="export SDK='a b' # a comment")
    assert run_python(host, "print(os.environ['SDK'])") == b"a b\n"
    with pytest.raises(EngineUnavailableError, match=r"absent\.sh"):
        run_python(make_host(setup="source ./absent.sh"), "")


@pytest.mark.parametrize("setup", ["", "true"])
def test_an_interpreter_path_stays_a_path(make_host, tmp_path, setup):
    odd = tmp_path / "it's $(echo a); b"
    odd.symlink_to(sys.executable)
    assert run_python(make_host(python=odd, setup=setup), "print(6 * 7)") == b"42\n"


def test_failures_name_the_host_and_the_cause(make_host):
    with pytest.raises(EngineUnavailableError, match=r"absent-python.* lab"):
        open_link(make_host(python="absent-python"))
    with pytest.raises(EngineCrashedError, match="lab ended: ZeroDivisionError"):
        run_python(make_host(), "1 / 0")


def test_an_unknown_host_key_is_refused(server, tmp_path):
    config = tmp_path / "config"
    config.write_text(server.client_config.read_text().replace("/known_hosts", "/nobody"))
    with pytest.raises(EngineUnavailableError, match="check its key"):
        run_python(Host("lab", server.host().ssh, ssh_config=str(config)), "")


def test_skip_banner_stops_at_the_mark():
    stream = io.BytesIO(b"Welcome\nno line end" + START_MARK + b"data")
    assert skip_banner(stream)
    assert stream.read() == b"data"
    assert not skip_banner(io.BytesIO(b"Welcome\n"))
