"""The Engines dialog, in the real window."""

import sys
from contextlib import suppress

import psutil
import pytest
from PySide6.QtWidgets import QApplication

from guiapp.dialogs.engines.dialog import EnginesDialog
from guiapp.dialogs.engines.host_form import HostForm
from guiapp.dialogs.engines.options_form import OptionsForm
from tests.support.bare_python import bare_python
from tests.support.processes import wait_until_ended
from tests.support.sshd import ALIAS, SshServer
from workers.backends.base import Probe
from workers.core import hosts
from workers.core.specs import EngineSpec
from workers.engine import probes


@pytest.fixture
def dialog(app, monkeypatch):
    """This computer's own probe imports torch, and other tests cover it."""
    here = {"tensorrt": Probe(False, "<b>Install</b> it.")}
    probe_all = probes._probe_all
    monkeypatch.setattr(probes, "_probe_all", lambda host: probe_all(host) if host else here)
    app.keys("Ctrl+Shift+M")
    found = opened(app, EnginesDialog)
    app.wait(lambda: not found.busy)
    return found


def opened(app, kind):
    app.wait(lambda: isinstance(QApplication.activeModalWidget(), kind))
    return QApplication.activeModalWidget()


def select(app, dialog, name):
    row = dialog.tree.rows[name]
    dialog.tree.scrollToItem(row)
    app.click(dialog.tree, dialog.tree.visualItemRect(row).center())


def sleeps(process):
    with suppress(psutil.NoSuchProcess):  # a set-up line's shell may have ended by now
        return process.name() == "sleep"
    return False


def test_an_absent_runtime_is_listed_with_its_reason(app, dialog):
    select(app, dialog, "tensorrt")
    assert dialog.tree.currentItem().text(2) == "Unavailable"
    assert dialog.explanation.text() == "<b>Install</b> it."
    assert not dialog.use_button.isEnabled() and not dialog.test_button.isEnabled()


def test_add_a_host_test_it_and_use_its_engine(app, dialog, tmp_path):
    with SshServer(tmp_path / "sshd") as server:
        app.click(dialog.add_button)
        form = opened(app, HostForm)
        app.type("lab", form.name)
        app.type("-v", form.ssh)
        app.click(form.save_button)
        assert "not an ssh destination" in form.banner.text()
        form.ssh.setText(ALIAS)
        form.config.setText(str(server.client_config))
        form.python.setText(str(bare_python()))
        app.click(form.save_button)
        app.wait(lambda: not dialog.busy)
        assert dialog.state.text() == "Connected: 1 runtime available"

        app.click(dialog.test_button)
        app.wait(lambda: not dialog.busy)
        assert dialog.state.text() == "All 4 checks passed"
        select(app, dialog, "onnxruntime:int8@lab/cpu")
        assert dialog.tree.currentItem().text(2).startswith("Passed, error")

        app.click(dialog.use_button)
        options = opened(app, OptionsForm)
        options.batch_size.setValue(4)
        app.type("2", options.fields["threads"])
        app.click(options.use_button)
        wanted = EngineSpec("onnxruntime", "int8", "cpu", "lab", None, 4, {"threads": "2"})
        assert app.selection.engine == app.window.engine_picker.engine == wanted
        assert app.wait(lambda: app.workspace.engines.runtimes.get("lab"))["onnxruntime"].available


def test_a_broken_host_is_mended_removed_and_brought_back(app, dialog):
    app.click(dialog.add_button)
    form = opened(app, HostForm)
    app.type("old", form.name)
    form.kind.setCurrentIndex(1)
    app.type("absent-python", form.python)
    app.click(form.save_button)
    app.wait(lambda: not dialog.busy)
    assert "absent-python" in dialog.banner.text()
    assert dialog.state.text() == "Not connected"

    app.click(dialog.edit_button)
    form = opened(app, HostForm)
    form.python.setText(str(bare_python()))
    app.click(form.save_button)
    app.wait(lambda: not dialog.busy)
    assert not dialog.banner.text() and "onnxruntime" in dialog.tree.rows

    app.click(dialog.remove_button)
    assert hosts.list_hosts() == []
    app.click(dialog.banner.button)
    assert hosts.list_hosts() == [hosts.Host("old", python=str(bare_python()))]


def test_quitting_while_a_host_hangs_leaves_nothing(app, dialog):
    hosts.save_host(hosts.Host("slow", python=sys.executable, setup="sleep 600"))
    dialog.accept()
    app.workspace.call("dialogs.engines.dialog:show_engines")
    dialog = opened(app, EnginesDialog)
    app.click_item(dialog.host_list, 1)
    app.wait(lambda: any(map(sleeps, psutil.Process().children(recursive=True))))
    started = psutil.Process().children(recursive=True)
    assert dialog.state.text() == "Connecting to slow…"
    app.window.close()
    wait_until_ended(started)
