"""The window comes to the same verdict as the command."""

from tests.e2e.test_compare import set_up
from tests.support.comparing import colour_card, colour_folder, spoil_dark_frames
from workers.core.specs import ModelSpec


def test_a_sweep_of_a_folder_names_what_it_could_not_read(start_app, cli, tmp_path):
    card, footage = colour_card(tmp_path), colour_folder(tmp_path / "footage", 6, dark=[2])
    wrong = spoil_dark_frames(card.with_name("colours.onnx"), tmp_path / "wrong.onnx")
    (footage / "bad.mp4").write_bytes(bytes(500))
    (footage / "frame_4.png").write_bytes((footage / "frame_4.png").read_bytes()[:45])
    app = start_app().open(footage)
    panel = set_up(app, ModelSpec("segment", str(card)), f"onnxruntime={wrong}")
    panel.sweeps.sweep(app.selection.scope("folder"))
    app.wait_for_jobs()
    app.wait(lambda: "Skipped bad.mp4" in panel.results.banner.text())
    assert panel.results.banner.text().startswith("1 of 6 frames could not be read.\nSkipped")
    assert panel.go_on.isEnabled()

    name = panel.state.results.comparison.entry.folder.name
    told = cli("comparisons", name, "--json", expect=1).json["gate"]["failures"]
    assert told == panel.results.banner.text().splitlines()[: len(told)]
