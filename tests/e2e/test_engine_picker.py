"""The toolbar's engine picker. Probes are given here; the Engines dialog's tests make real ones."""

import threading

import pytest
from PySide6.QtWidgets import QInputDialog

from guiapp.dialogs.engines.options_form import OptionsForm
from tests.e2e.steps import choose, entry
from workers.backends.base import Probe
from workers.core import hosts
from workers.core.errors import EngineError
from workers.core.specs import EngineSpec

HERE = {
    "onnxruntime": Probe(
        True, "", "1.0", {"cpu": "A CPU"}, {"cpu": {"fp32": "as-is", "fp16-sim": "fp16-sim"}}
    ),
    "tensorrt": Probe(False, "No NVIDIA driver."),
}
LAB = HERE | {"ascend": Probe(True, "", "8.0", {"npu:0": "An NPU"}, {"npu:0": {"fp16": "native"}})}


class Network:
    """The host `lab` answers, and `down` does not, once `answering` is set."""

    def __init__(self):
        self.contacted = []
        self.answering = threading.Event()
        self.answering.set()

    def list_runtimes(self, host=""):
        if not host:
            return HERE
        self.contacted.append(host)
        self.answering.wait(180)
        if host == "down":
            raise EngineError("Cannot reach down.", "Is it switched on?")
        return LAB


@pytest.fixture
def network(app, monkeypatch):
    found = Network()
    monkeypatch.setattr("workers.engine.probes.list_runtimes", found.list_runtimes)
    yield found
    found.answering.set()


@pytest.fixture
def menu(app, network):
    """Open, and filled."""
    for name in ("lab", "down"):
        hosts.save_host(hosts.Host(name))
    opened = app.window.engine_picker.choices
    opened.popup(app.window.pos())
    app.wait(lambda: entry(opened, "tensorrt") and entry(opened, "On lab"))
    yield opened
    opened.close()


def open_host(menu, name):
    submenu = menu.menuInAction(entry(menu, f"On {name}"))
    submenu.popup(menu.screen().availableGeometry().bottomRight())
    return submenu


def test_what_cannot_run_is_explained(app, menu):
    absent = entry(menu, "tensorrt\tunavailable")
    assert not absent.isEnabled() and "No NVIDIA driver." in absent.toolTip()
    entry(menu, "onnxruntime:fp16-sim\tsimulated").trigger()
    assert app.selection.engine == EngineSpec("onnxruntime", "fp16-sim")
    assert "simulated" in app.window.engine_picker.title


def test_a_typo_in_the_hosts_file_is_named_in_their_place(app, menu):
    hosts.hosts_file().write_text('{"version": 1,\n"hosts": [{"nmae": "lab"}]}')
    app.workspace.engines.refresh()
    problem = app.wait(lambda: entry(menu, "hosts.json cannot be read"))
    assert "line 2" in problem.toolTip() and not entry(menu, "On lab")


def test_a_host_is_contacted_only_when_its_submenu_opens(app, menu, network):
    assert network.contacted == []
    lab = open_host(menu, "lab")
    assert [action.text() for action in lab.actions()] == ["Connecting…"]
    offered = app.wait(lambda: entry(lab, "ascend:fp16@lab/npu:0"))
    assert lab.screen().availableGeometry().contains(lab.geometry())  # although it has grown
    offered.trigger()
    lab.close()
    assert app.selection.engine == EngineSpec("ascend", "fp16", "npu:0", "lab")
    assert network.contacted == ["lab"]


def test_a_host_that_answers_while_another_is_open_is_listed(app, menu, network):
    network.answering.clear()
    open_host(menu, "lab").hide()
    down = open_host(menu, "down")
    network.answering.set()
    failure = app.wait(lambda: entry(down, "Cannot reach down."))
    assert not failure.isEnabled() and "Is it switched on?" in failure.toolTip()
    down.hide()
    lab = open_host(menu, "lab")
    assert entry(lab, "ascend:fp16@lab/npu:0")
    lab.close()


def test_batch_size_and_options_are_set_shown_and_cleared(app, menu):
    picker = app.window.engine_picker

    def options_form():
        choose(menu, "Batch size and options")
        return next(form for form in picker.findChildren(OptionsForm) if form.isVisible())

    assert not entry(menu, "Batch size and options").isEnabled()  # "Automatic" has none
    entry(menu, "onnxruntime:fp32").trigger()
    menu.close()
    form = options_form()
    app.type("4", form.batch_size)
    app.type(" 2 ", form.fields["threads"])
    app.click(form.use_button)
    assert app.selection.engine == EngineSpec("onnxruntime", batch_size=4, options={"threads": "2"})
    assert picker.title == "onnxruntime:fp32 (batch 4, threads=2)"

    form = options_form()
    assert (form.batch_size.value(), form.fields["threads"].text()) == (4, "2")
    form.batch_size.setValue(0)
    form.fields["threads"].clear()
    app.click(form.use_button)
    assert app.selection.engine == EngineSpec("onnxruntime")


def test_a_mistyped_engine_is_asked_for_again(app, network, monkeypatch):
    answers, questions = ["open vino", "opnevino", "openvino:int8"], []

    def ask(parent, title, question, text):
        questions.append(question)
        return answers.pop(0), True

    monkeypatch.setattr(QInputDialog, "getText", ask)
    choose(app.window.engine_picker.choices, "Type an engine")
    assert app.selection.engine == EngineSpec("openvino", "int8")
    assert "such as" in questions[1] and "openvino" in questions[2]
