import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from random import Random

import pytest

from tests.support import REPOSITORY
from workers.core.errors import InputError, NewerFormatError, StorageError, UsageError
from workers.core.settings import Settings, number_from_environment, settings_file

SAMPLE = Path(__file__).parents[1] / "samples" / "settings-v1" / "settings.json"
WRITER = """
from workers.core.settings import Settings
settings = Settings().load()
for count in range(settings.get("count", 0) + 1, 10**9):
    settings.set("count", count)
    settings.set("filler", [count] * 2000)
    settings.save()
    print(count, flush=True)
"""


def store(text):
    settings_file().parent.mkdir(parents=True, exist_ok=True)
    settings_file().write_text(text)


def test_two_processes_keep_each_others_keys():
    first, second = Settings().load(), Settings().load()
    first.set("theme", "light")
    second.set("engine", "torch")
    first.save()
    second.save()
    both = Settings().load()
    assert (both.get("theme", ""), both.get("engine", "")) == ("light", "torch")
    assert not first.unsaved


def test_a_value_of_the_wrong_type_gives_the_default():
    store(json.dumps({"version": 1, "values": {"theme": 3, "cap": 5, "count": True}}))
    settings = Settings().load()
    assert settings.get("theme", "dark") == "dark"
    assert settings.get("cap", 1.5) == 5.0
    assert settings.get("count", 7) == 7


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 1,\n"values": {"theme": light}}', ", line 2: not valid JSON"),
        ('{"version": 1,\n"theme": "light"}', ", line 2: 'theme' is neither"),
        ('{"version": 1, "values": [1]}', ": 'values' must be"),
        ('{"values": {}}', ": it must start with"),
        pytest.param("[" * 100_000, ": it is nested too deeply", id="deep"),
    ],
)
def test_a_file_with_a_typo_is_named_and_never_written_over(text, message):
    store(text)
    settings = Settings()
    settings.set("theme", "dark")
    for use in (settings.load, settings.save):
        with pytest.raises(InputError, match=f"settings.json{message}"):
            use()
    assert settings_file().read_text() == text
    store("\n")
    settings.save()
    assert Settings().load().get("theme", "") == "dark"


def test_a_newer_file_is_refused_and_left_untouched():
    store(text := '{"version": 99, "values": {"theme": "light"}}')
    settings = Settings()
    with pytest.raises(NewerFormatError):
        settings.load()
    settings.set("theme", "dark")
    with pytest.raises(NewerFormatError):
        settings.save()
    assert settings_file().read_text() == text


def test_a_failed_save_is_tried_again(home):
    (home / "config").write_text("a file is in the way")
    settings = Settings().load()
    settings.set("theme", "light")
    with pytest.raises(StorageError, match="config"):
        settings.save()
    (home / "config").unlink()
    settings.save()
    assert Settings().load().get("theme", "") == "light"


def test_the_released_format_opens():
    settings_file().parent.mkdir(parents=True)
    shutil.copy(SAMPLE, settings_file())
    settings = Settings().load()
    assert settings.get("theme", "") == "light"
    assert settings.get("recent", [])[0]["index"] == 412


@pytest.mark.parametrize("tries", [3, pytest.param(100, marks=pytest.mark.verify)])
def test_a_kill_during_a_write_loses_nothing_that_was_saved(tries):
    random = Random(0)
    for _ in range(tries):
        command = [sys.executable, "-c", WRITER]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=REPOSITORY) as writer:
            first = writer.stdout.readline()
            time.sleep(random.uniform(0, 0.03))
            writer.kill()
            saved = int((first + writer.stdout.read()).split(b"\n")[-2])
        settings = Settings().load()
        assert settings.get("count", 0) >= saved
        assert settings.get("filler", []) == [settings.get("count", 0)] * 2000
    assert len(list(settings_file().parent.glob(".partial-*"))) <= 1  # each clears the last one's


def test_a_number_from_the_environment_is_read_or_refused_by_name(monkeypatch):
    for text, number in (("", 7), (" 2 ", 2), ("0.5", 0.5)):
        monkeypatch.setenv("FRAMESCOPE_THREADS", text)
        assert number_from_environment("FRAMESCOPE_THREADS", 7) == number
    for text in ("all", "-1", "nan", "inf"):
        monkeypatch.setenv("FRAMESCOPE_THREADS", text)
        with pytest.raises(UsageError, match=f"FRAMESCOPE_THREADS .* '{text}'"):
            number_from_environment("FRAMESCOPE_THREADS", 7)
