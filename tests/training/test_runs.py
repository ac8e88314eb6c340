"""Runs of plain commands: their states, their process trees, and the commands that drive them."""

import json
import os
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest

from tests.training.helpers import (
    is_gone,
    program,
    read_pid,
    script,
    sets,
    snapshot,
    wait_for,
    wait_for_end,
    write_weights,
)
from workers.training import runs
from workers.training.node import folder as run_files
from workers.training.node import processes

SLEEPER = """
    import os, sys, time
    open(sys.argv[1], "w").write(str(os.getpid()))
    time.sleep(600)
"""


def listed(cli):
    return {run["name"]: run for run in cli("train", "list", "--json").json}


def test_a_command_is_waited_for_and_listed_with_its_last_values(cli, tmp_path, home, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret_value")
    command = script(
        tmp_path / "fit.py",
        """
        import os
        assert os.environ["HF_TOKEN"]
        for step in range(1, 4):
            print(f"step {step} loss={1 / step} reconstruction error=0.5, no Error here")
        """,
    )
    assert "step 3 loss=" in cli("train", "start", "--", *command).out
    run = listed(cli)["fit"]
    assert (run["state"], run["step"], run["loss"]) == ("finished", 3, 1 / 3)
    assert run["metrics"] == {"loss": 1 / 3, "error": 0.5}
    assert Path(run["folder"]).is_relative_to(home)
    assert not any(b"hf_secret" in f.read_bytes() for f in home.rglob("*") if f.is_file())
    assert cli("train", "logs", "fit", "--search", "STEP 2").out.startswith("3: step 2 loss=0.5")
    last = cli("train", "logs", "fit", "--tail", 2).out
    assert last.startswith("step 3 ") and last.endswith("Finished\n")
    assert cli("train", "logs", "fit", "--tail", 2, "--follow").out == last
    assert "whole log" in cli("train", "logs", "fit", "-f", "--search", "x", expect=2).err


def test_a_failed_run_gives_its_status_and_the_lines_that_explain_it(cli, tmp_path):
    command = script(tmp_path / "fit.py", "print('loading')\nraise MemoryError('CUDA is full')")
    cli("train", "start", "--background", "--", *command)
    ended = wait_for_end("fit")
    assert (ended.standing.state, ended.standing.exit_status) == ("failed", 1)
    explanation = ended.explanation
    assert explanation[0].startswith("Traceback") and explanation[-1] == "MemoryError: CUDA is full"
    outcome = cli("train", "start", "--", "sh", "-c", "echo no space; exit 3", expect=1)
    assert outcome.err.endswith("failed: exit status 3\n  no space\n")
    outcome = cli("train", "start", "--", "sh", "-c", "kill -9 $$", expect=1)
    assert "killed by SIGKILL, perhaps for lack of memory" in outcome.err


def test_stop_ends_a_detached_grandchild_that_ignores_sigterm(cli, tmp_path):
    source = "\n    import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)" + SLEEPER
    stubborn = [*script(tmp_path / "stubborn.py", source), str(tmp_path / "pid")]
    parent = script(
        tmp_path / "parent.py",
        f"""
        import signal, subprocess, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("saved my work"))
        subprocess.Popen({stubborn!r}, start_new_session=True, env={{}})
        time.sleep(600)
        """,
    )
    cli("train", "start", "--background", "--name", "tree", "--", *parent)
    grandchild, began = read_pid(tmp_path / "pid"), time.monotonic()
    cli("train", "stop", "tree")
    assert time.monotonic() - began >= processes.GRACE_SECONDS
    assert is_gone(grandchild)
    assert listed(cli)["tree"]["state"] == "stopped"
    assert "saved my work" in cli("train", "logs", "tree").out


@pytest.mark.parametrize(("status", "state"), [(0, "finished"), (4, "failed")])
def test_a_script_that_backgrounds_its_work_runs_until_that_ends(cli, tmp_path, status, state):
    work = script(
        tmp_path / "work.py",
        f"""
        import os, time
        os.setsid()
        while not os.path.exists({str(tmp_path / "go")!r}):
            time.sleep(0.02)
        raise SystemExit({status})
        """,
    )
    line = f"echo $$ > {tmp_path}/pid; nohup {shlex.join(work)} > /dev/null 2>&1 &"
    cli("train", "start", "command", "--background", "--name", "nohup", *sets(command=line))
    shell = read_pid(tmp_path / "pid")
    wait_for(lambda: is_gone(shell))
    time.sleep(0.4)
    assert listed(cli)["nohup"]["state"] == "running"
    (tmp_path / "go").touch()
    ended = wait_for_end("nohup").standing
    assert (ended.state, ended.exit_status) == (state, status)


def test_a_run_with_no_supervisor_is_lost_and_stop_ends_what_is_left(cli, tmp_path):
    command = [*script(tmp_path / "fit.py", SLEEPER), tmp_path / "pid"]
    folder = cli("train", "start", "--background", "--json", "--", *command).json["folder"]
    work = read_pid(tmp_path / "pid")
    os.kill(run_files.read_record(folder, "status.json")["supervisor"]["pid"], signal.SIGKILL)
    assert wait_for_end("fit").standing.state == "lost"
    assert "still at work" in cli("train", "resume", "fit", expect=2).err
    cli("train", "stop", "fit")
    assert is_gone(work) and listed(cli)["fit"]["state"] == "stopped"


def test_a_reused_pid_is_not_the_supervisor(cli):
    folder = cli("train", "start", "--json", "--name", "old", "--", "true").json["folder"]
    me = processes.identity(os.getpid())
    status = run_files.read_record(folder, "status.json") | {"state": "running"}
    run_files.write_record(folder, "status.json", status | {"supervisor": me})
    assert listed(cli)["old"]["state"] == "running"
    run_files.write_record(folder, "status.json", status | {"supervisor": me | {"started": "0/1"}})
    assert listed(cli)["old"]["state"] == "lost"


def test_psutil_sees_what_proc_sees(monkeypatch):
    from_proc = processes.describe(os.getpid())
    monkeypatch.setattr(processes, "HAS_PROC", False)
    from_psutil = processes.describe(os.getpid())
    assert from_psutil.parent == from_proc.parent
    assert from_psutil.memory == pytest.approx(from_proc.memory, rel=0.2)
    assert processes.is_alive(processes.identity(os.getpid()))


def test_usage_covers_the_tree_and_the_chosen_gpu(cli, tmp_path, monkeypatch):
    rows = "0, GPU-a, 5, 10, 8000, Old card\\n1, GPU-b, 93, 2000, 24000, New, card"
    program(tmp_path / "bin" / "nvidia-smi", f"print('{rows}')")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    command = script(tmp_path / "fit.py", "import time\nheld = b'x' * 80_000_000\ntime.sleep(600)")
    assert "no GPU 2" in cli("train", "start", *sets(gpus=2), "--", *command, expect=2).err
    cli("train", "start", "--background", *sets(gpus=1), "--", *command)
    usage = wait_for(lambda: (u := snapshot("fit").standing.usage).get("memory", 0) > 8e7 and u)
    assert [(gpu["name"], gpu["percent"]) for gpu in usage["gpus"]] == [("New, card", 93)]


def test_resume_takes_the_newest_complete_checkpoint_a_chosen_one_or_none(cli, tmp_path):
    out = tmp_path / "my run"
    command = script(tmp_path / "fit.py", "import sys; print('arguments:', sys.argv[1:])")
    settings = sets(output_path=out, resume_arguments="--from {checkpoint}")
    cli("train", "start", *settings, "--", *command)
    for step in (2, 10, 30):
        write_weights(out / f"step-{step}.safetensors")
    os.truncate(out / "step-30.safetensors", 200)

    def resumed(*flags):
        return cli("train", "resume", "my run", *flags).out.split("arguments: ")[1].splitlines()[0]

    assert resumed() == str(["--from", str(out / "step-10.safetensors")])
    assert "step-2.safetensors" in resumed("--resume-from", "step-2.safetensors")
    write_weights(out / "step-4.safetensors")  # of the newest attempt, so it wins over step-10
    assert "step-4.safetensors" in resumed()
    for path, cause in (("step-30", "not a complete checkpoint"), ("step-7", "is missing")):
        flags = "--resume-from", out / f"{path}.safetensors"
        assert cause in cli("train", "resume", "my run", *flags, expect=2).err
    assert resumed("--no-resume") == "[]"
    assert not list(out.glob("step-*")) and len(list(out.glob("earlier-*/step-*"))) == 4
    assert list(listed(cli)) == ["my run"]


def test_stop_and_resume_tell_when_there_is_no_checkpoint(cli, monkeypatch):
    cli("train", "start", "--background", "--name", "fit", "--", "sleep", "600")
    with monkeypatch.context() as terminal:
        terminal.setattr(sys.stdin, "isatty", lambda: True)
        terminal.setattr("typer.confirm", lambda *_, **__: False)
        assert "fit goes on" in cli("train", "stop", "fit", expect=130).err
        assert listed(cli)["fit"]["state"] == "running"
        assert "no checkpoint" in cli("train", "stop", "fit", "--yes").err
    resumed = cli("train", "resume", "fit", "--background", "--json")
    assert "starts from the beginning" in resumed.err and "beginning" in resumed.json["notes"][0]
    write_weights(runs.find_run("fit").entry / "step-2.safetensors")
    assert cli("train", "stop", "fit").err == "fit: stopped\n"
    assert "resume_arguments is empty" in cli("train", "resume", "fit", "--background").err


def test_a_run_that_saved_nothing_resumes_from_what_it_began_with(cli, tmp_path):
    first = write_weights(tmp_path / "step-9.safetensors")
    settings = sets(resume_arguments="from {checkpoint}")
    cli("train", "start", "--resume-from", first, *settings, "--", "echo")
    assert f"\nfrom {first}\n" in cli("train", "resume", "echo").out


def test_a_resumed_run_has_no_rate_until_it_takes_steps_again(cli, tmp_path):
    source = """
        import json, os, sys, time
        time.sleep(600 if sys.argv[1:] else 0)
        with open(os.environ["FRAMESCOPE_RUN_DIR"] + "/metrics.jsonl", "w") as file:
            now = time.time()
            for step in (1, 2):
                print(json.dumps({"step": step, "loss": 1, "time": now - 1 + step / 2}), file=file)
    """
    command = script(tmp_path / "fit.py", source)
    cli("train", "start", *sets(resume_arguments="{checkpoint}"), "--", *command)
    assert snapshot("fit").rate == pytest.approx(2)
    write_weights(runs.find_run("fit").entry / "step-2.safetensors")
    cli("train", "resume", "fit", "--background")
    now = snapshot("fit")
    assert (now.standing.state, now.step, now.rate) == ("running", 2, None)


def test_what_cannot_work_is_refused_before_anything_starts(cli, tmp_path, home):
    def refused(*arguments):
        return cli("train", "start", *arguments, expect=2).err

    assert "no program no-such-program" in refused("--", "no-such-program")
    assert "no recipe named 'python'" in refused("python")
    full = refused(*sets(min_free_gb=1e9), "--", "true")
    assert "GB free" in full and "Free some space" in full
    assert "is missing" in refused(
        "instancev-tiny", "--resume-from", tmp_path / "step-1.safetensors"
    )
    assert "no complete checkpoint" in refused("instancev-tiny", "--resume")
    assert "4n+1" in refused("instancev", *sets(num_frames=80))
    assert "multiple of 16" in refused("instancev", *sets(height=100))
    assert "Did you mean learning_rate?" in refused("instancev", *sets(learnig_rate=1))
    everything = refused("instancev", *sets(dataset_base_path=tmp_path / "x", gpus=99))
    assert all(
        w in everything for w in ("no folder", "dataset_metadata_path is required", "GPU 99")
    )
    (tmp_path / "run.json").write_text("{}")
    assert "not Framescope's" in refused(*sets(output_path=tmp_path), "--", "true")
    assert listed(cli) == {}


def test_a_name_is_used_once_and_stays_text(cli, tmp_path, home):
    names = ["../x", "<b>=1+1", "a/b", "a_b", "训练"]
    for name in names:
        cli("train", "start", "--name", name, "--", "true")
    assert sorted(listed(cli)) == sorted(names)
    assert {Path(run["folder"]).parent for run in listed(cli).values()} == {runs.runs_dir()}
    assert "already" in cli("train", "start", "--name", "a/b", "--", "false", expect=2).err
    cli("train", "start", "--background", "--name", "busy", "--", "sleep", "600")
    for command in ("resume", "remove"):
        assert "still running" in cli("train", command, "busy", expect=2).err
    cli("train", "remove", "../x")
    assert "../x" not in listed(cli)


def test_removing_a_run_deletes_nothing_outside_the_data_folder(cli, tmp_path):
    cli("train", "start", *sets(output_path=tmp_path / "out"), "--", "true")
    cli("train", "remove", "out")
    assert listed(cli) == {} and (tmp_path / "out" / "log.txt").exists()
    cli("train", "attach", tmp_path / "out")  # and it can be found again, with full control
    assert cli("train", "resume", "out", "--json").json["state"] == "finished"


def test_a_log_that_was_started_elsewhere_can_be_watched(cli, tmp_path):
    log = tmp_path / "nohup.out"
    log.write_text("step 1 loss=0.5\nstep 2 loss=nan\n")
    assert cli("train", "attach", log).out == "nohup\n"
    run = listed(cli)["nohup"]
    assert (run["state"], run["step"], run["loss"], run["not_finite"]) == (
        "running",
        2,
        None,
        ["loss"],
    )
    assert "started elsewhere" in cli("train", "stop", "nohup", expect=2).err
    assert sorted(tmp_path.iterdir()) == [log]
    (tmp_path / "empty").mkdir()
    assert "no log and no metrics" in cli("train", "attach", tmp_path / "empty", expect=2).err
    (tmp_path / "lr-0.001").mkdir()
    log.rename(tmp_path / "lr-0.001" / log.name)
    assert cli("train", "attach", tmp_path / "lr-0.001").out == "lr-0.001\n"


def test_a_commands_output_folder_is_watched_but_not_its_old_files(cli, tmp_path):
    out = tmp_path / "fit-output"  # its path starts with that of the run's own folder
    (out / "old").mkdir(parents=True)
    (out / "old" / "metrics.jsonl").write_text('{"step": 900, "loss": 9}\n')
    os.utime(out / "old" / "metrics.jsonl", (0, 0))
    command = script(tmp_path / "fit.py", f"open('{out}/loss.csv', 'w').write('3,loss,0.5\\n')")
    folder = sets(output_path=tmp_path / "fit")
    run = cli("train", "start", "--json", *folder, "--", *command, f"--output_dir={out}").json
    assert (run["step"], run["loss"]) == (3, 0.5)


def test_a_damaged_record_is_set_aside_and_the_run_stays_listed(cli):
    folder = Path(cli("train", "start", "--json", "--", "echo", "loss=2").json["folder"])
    (folder / "run.json").write_text("{")
    assert listed(cli)["echo"]["loss"] == 2
    assert [path.read_text() for path in folder.glob("run.json.damaged-*")] == ["{"]


def test_a_run_of_a_newer_format_is_left_untouched(cli):
    folder = Path(cli("train", "start", "--json", "--", sys.executable, "-V").json["folder"])
    (folder / "run.json").write_text(json.dumps({"version": 99, "name": folder.name}))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert "format version 99" in cli("train", "resume", folder.name, expect=2).err
    assert "format version 99" in cli("train", "list").err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
