"""`instancev-diffsynth`, in a stand-in checkout that records how it is called."""

import json
import os
import shutil
import sys

import pytest

from tests.support import REPOSITORY
from tests.training.helpers import program, script, sets, snapshot, write_weights

SCRIPTS = "examples/wanvideo/model_training"
RECORD = """
    import json, os, sys
    with open("calls.jsonl", "a") as calls:
        print(json.dumps([sys.argv, os.environ.get("CUDA_VISIBLE_DEVICES")]), file=calls)
"""
MODEL = (
    "Wan-AI/Wan2.1-T2V-1.3B:diffusion_pytorch_model*.safetensors,"
    "Wan-AI/Wan2.1-T2V-1.3B:models_t5_umt5-xxl-enc-bf16.pth,"
    "Wan-AI/Wan2.1-T2V-1.3B:Wan2.1_VAE.pth"
)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    root = tmp_path / "DiffSynth Studio"
    prepare = '    open(sys.argv[sys.argv.index("--output_metadata") + 1], "w").write("theirs")'
    script(root / SCRIPTS / "prepare_instancev_iground.py", RECORD + prepare)
    script(root / SCRIPTS / "train_instancev.py", "")
    loss = """
    out = sys.argv[sys.argv.index("--output_path") + 1]
    os.makedirs(out, exist_ok=True)
    share = 0.5 if "--resume_from_checkpoint" in sys.argv else 1
    with open(out + "/loss.csv", "a") as file:
        file.write(f"step,key,value\\n1,loss,{0.5 * share}\\n2,loss,{0.25 * share}\\n")
    if os.path.exists("weights"):  # as its logger does: numbered from 1, over whatever is there
        os.replace("weights", out + "/step-2.safetensors")
    """
    program(root / "env" / "bin" / "accelerate", RECORD + loss)
    (root / "env" / "bin" / "python").symlink_to(sys.executable)
    program(tmp_path / "bin" / "nvidia-smi", "print('0, a, 0, 0, 9, A\\n1, b, 0, 0, 9, B')")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    for folder in ("clips", "masks"):
        (root / "data" / folder).mkdir(parents=True)
    (root / "data" / "iground.jsonl").touch()
    return root


def start(cli, checkout, *flags, expect=0, **more):
    """The outcome, and the calls that the checkout got."""
    settings = {"checkout": checkout, "python": "env/bin/python", "gpus": 1, "min_free_gb": 0}
    settings |= {"dataset_base_path": "data", "dataset_metadata_path": "data/metadata.jsonl"}
    settings |= {"iground_jsonl": "data/iground.jsonl", "clips_dir": "data/clips"}
    settings |= {"mask_root_dir": "data/masks", "output_path": "models/train"}
    calls = checkout / "calls.jsonl"
    calls.write_text("")
    arguments = "train", "start", "instancev-diffsynth", "--json", *flags, *sets(**settings | more)
    return cli(*arguments, expect=expect), list(map(json.loads, calls.read_text().splitlines()))


def test_the_checkout_gets_exactly_the_documented_arguments(cli, checkout):
    outcome, calls = start(cli, checkout)
    data = checkout / "data"
    preparation = [
        f"{SCRIPTS}/prepare_instancev_iground.py",
        *("--iground_jsonl", f"{data}/iground.jsonl", "--clips_dir", f"{data}/clips"),
        *("--mask_root_dir", f"{data}/masks", "--output_metadata", f"{data}/metadata.jsonl"),
        *("--dataset_base_path", f"{data}", "--min_instances", "1", "--max_instances", "5"),
    ]
    training = [
        *(f"{checkout}/env/bin/accelerate", "launch", "--num_processes", "1"),
        *("--num_machines", "1", "--mixed_precision=no", f"{SCRIPTS}/train_instancev.py"),
        *("--dataset_base_path", f"{data}", "--dataset_metadata_path", f"{data}/metadata.jsonl"),
        *("--output_path", f"{checkout}/models/train", "--data_file_keys", "video"),
        *("--dataset_repeat", "1", "--height", "480", "--width", "832", "--num_frames", "81"),
        *("--model_id_with_origin_paths", MODEL, "--learning_rate", "0.0001"),
        *("--num_epochs", "5", "--gradient_accumulation_steps", "4", "--save_steps", "500"),
        *("--saug_drop_prob", "0.1", "--saug_scale", "0.0", "--trainable_models", "dit"),
        *("--task", "sft", "--remove_prefix_in_ckpt", "pipe.dit.", "--use_gradient_checkpointing"),
    ]
    assert calls == [[preparation, "1"], [training, "1"]]
    assert (outcome.json["step"], outcome.json["loss"]) == (2, 0.25)


def test_the_same_command_again_skips_preparation_and_resumes(cli, checkout):
    start(cli, checkout)
    newest = write_weights(checkout / "models" / "train" / "epoch-3.safetensors")
    wandb = {"use_wandb": True, "wandb_project": "p", "wandb_run_name": "r"}
    _, [(arguments, _)] = start(cli, checkout, save_steps=0, **wandb)
    assert arguments[-7:] == [
        *("--resume_from_checkpoint", str(newest), "--use_wandb"),
        *("--wandb_project", "p", "--wandb_run_name", "r"),
    ]
    assert "--save_steps" not in arguments
    _, calls = start(cli, checkout, "--no-resume", rebuild=True)
    assert len(calls) == 2 and "--resume_from_checkpoint" not in calls[1][0]


def test_no_attempt_overwrites_the_checkpoints_of_another(cli, checkout):
    out = checkout / "models" / "train"

    def attempt(*flags):
        inode = write_weights(checkout / "weights").stat().st_ino
        outcome, calls = start(cli, checkout, *flags)
        given = dict(zip(calls[-1][0], calls[-1][0][1:], strict=False))
        return inode, outcome, given.get("--resume_from_checkpoint")

    first, _, _ = attempt()
    second, outcome, source = attempt()
    assert source == str(out / "step-2.safetensors") and "attempt-2/" in outcome.err
    assert (outcome.json["loss"], list(outcome.json["metrics"])) == (0.125, ["loss"])
    third, _, source = attempt()
    assert source == str(out / "attempt-2" / "step-2.safetensors")
    listed = snapshot("train").standing.checkpoints
    assert [(one.name, os.stat(one.path).st_ino) for one in listed] == [
        ("step-2.safetensors", first),
        ("attempt-2/step-2.safetensors", second),
        ("attempt-3/step-2.safetensors", third),
    ]
    fourth, _, source = attempt("--resume-from", "attempt-2/step-2.safetensors")
    assert source == str(out / "attempt-2" / "step-2.safetensors")
    fifth, _, source = attempt("--no-resume")
    assert source is None and len(snapshot("train").standing.checkpoints) == 1
    kept = {path.stat().st_ino for path in out.rglob("*.safetensors")}
    assert kept == {first, second, third, fourth, fifth}


def test_a_run_of_version_1_resumes_into_a_folder_of_its_own(cli, checkout):
    out = checkout / "models" / "train"
    start(cli, checkout)
    record = json.loads((out / "run.json").read_text())
    del record["lightning_folder"], record["settings"]["extra_arguments"]
    (out / "run.json").write_text(json.dumps(record | {"version": 1}))
    shutil.copy(REPOSITORY / "tests/samples/training-v1/runs/fit/status.json", out)  # two attempts
    old = write_weights(out / "step-2.safetensors").stat().st_ino
    write_weights(checkout / "weights")
    saved = cli("train", "resume", "train", "--json").json["checkpoints"]
    assert saved == [str(out / "step-2.safetensors"), str(out / "attempt-3/step-2.safetensors")]
    assert os.stat(saved[0]).st_ino == old


def test_the_loss_is_asked_for_where_the_script_knows_how_and_more_can_be_passed(cli, checkout):
    def planned(extra, expect=0):
        return start(cli, checkout, "--dry-run", extra_arguments=extra, expect=expect)[0]

    assert "no --enable_csv_log" in planned("").err
    script(checkout / SCRIPTS / "train_instancev.py", "Logger(enable_csv_log=args.enable_csv_log)")
    command = planned("--lora_rank 32 --tag 'a b'").json["stages"][-1]["command"]
    assert command[-5:] == ["--enable_csv_log", "--lora_rank", "32", "--tag", "a b"]
    assert "cannot hold --output_path" in planned("--output_path=x", expect=2).err
    assert "No closing quotation" in planned("'", expect=2).err


def test_a_failed_preparation_stops_the_run_and_a_missing_script_is_refused(cli, checkout):
    script(checkout / SCRIPTS / "prepare_instancev_iground.py", "raise SystemExit('no rows')")
    outcome, calls = start(cli, checkout, expect=1)
    assert (outcome.json["explanation"], calls) == (["no rows"], [])
    (checkout / SCRIPTS / "train_instancev.py").unlink()
    assert "train_instancev.py" in start(cli, checkout, expect=2)[0].err
