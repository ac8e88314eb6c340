import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.training.helpers import sets
from workers.core.errors import FramescopeError, InputError, NewerFormatError
from workers.training import recipes
from workers.training.instancev import flags
from workers.training.settings import as_flags, parse_flags
from workers.training.trainers import split_command

RECIPE = 'trainer = "instancev"\n\n[settings]\nlearning_rate = 2e-5\nwandb_project = "café"\n'


def test_a_saved_recipe_is_listed_and_can_be_started(cli):
    cli("train", "recipes", "command", "--save-as", "../mine", *sets(command="echo loss=0.5"))
    names = [recipe["name"] for recipe in cli("train", "recipes", "--json").json]
    assert names == [
        "command",
        "finetune-detector",
        "instancev",
        "instancev-diffsynth",
        "instancev-tiny",
        "_mine",
    ]
    assert cli("train", "start", "../mine", "--json").json["loss"] == 0.5
    assert "another name" in cli("train", "recipes", "command", "--save-as=instancev", expect=2).err


def test_the_tiny_recipe_is_launched_by_accelerate_on_the_cpu(cli):
    shown = cli("train", "start", "instancev-tiny", "--dry-run").out
    assert "accelerate.commands.launch --quiet --cpu" in shown
    assert "--module workers.training.instancev.train" in shown
    assert cli("train", "list", "--json").json == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_hand_saved_recipe_starts_from_ours(tmp_path, encoding):
    (tmp_path / "mine.toml").write_bytes(f"\n{RECIPE}\n".replace("\n", "\r\n").encode(encoding))
    values = recipes.find_recipe(str(tmp_path / "mine.toml")).values
    assert (values["learning_rate"], values["wandb_project"]) == (2e-5, "café")
    assert values["use_gradient_checkpointing"] is True


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("learning_rate", "lerning_rate", "line 4: There is no setting 'lerning_rate'. Did you"),
        ("2e-5", "-1", "line 4: learning_rate must be at least"),
        ("2e-5", "[1]", "line 4: learning_rate must be one value"),
        ("trainer", "traner", "line 1: There is no setting 'traner'"),
        ("instancev", "other", "line 1: trainer must be one of"),
        ("[settings]", "", "line 4: Put learning_rate under [settings]"),
        ("2e-5", "", "line 4"),
        ("trainer", 'version = "1"\ntrainer', "line 1: version must be a number, without quotes"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(tmp_path, old, new, message):
    (tmp_path / "mine.toml").write_text(RECIPE.replace(old, new))
    with pytest.raises(InputError) as refusal:
        recipes.read_recipe(tmp_path / "mine.toml")
    assert "mine.toml" in str(refusal.value) and message in str(refusal.value)


def test_a_newer_recipe_is_refused(tmp_path):
    (tmp_path / "mine.toml").write_text(f"version = 2\nfuture = 1\n{RECIPE}")
    with pytest.raises(NewerFormatError):
        recipes.read_recipe(tmp_path / "mine.toml")


@given(st.integers(0, len(RECIPE)), st.integers(0, 9), st.text(max_size=9))
def test_a_damaged_recipe_is_read_or_refused(tmp_path, at, cut, text):
    (tmp_path / "mine.toml").write_text(RECIPE[:at] + text + RECIPE[at + cut :])
    try:
        assert recipes.read_recipe(tmp_path / "mine.toml").trainer == "instancev"
    except FramescopeError as error:
        assert "mine.toml" in error.message


def test_settings_survive_the_command_line():
    values = {
        setting.key: setting.default or "x" if setting.required else setting.default
        for setting in flags.TRAIN
    }
    values |= {"wandb_run_name": "--odd name", "remove_prefix_in_ckpt": "", "use_wandb": True}
    assert vars(parse_flags(flags.TRAIN, as_flags(flags.TRAIN, values), "")) == values


@given(st.lists(st.text(max_size=8), min_size=1, max_size=4))
def test_arguments_reach_a_command_as_they_were_given(words):
    assert split_command(shlex.join(["python", *words])) == ["python", *words]


@pytest.mark.parametrize("text", ["a | b", "a &", 'a "$HOME"', "X=1 a", "source env; a", "a *.py"])
def test_shell_syntax_goes_to_a_shell(text):
    assert split_command(text) is None
