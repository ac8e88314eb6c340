"""What `--help` promises, apart from its wording."""

import re


def usage(cli, *command):
    """For each command from `command` down, the facts about each argument and flag."""
    text = cli(*command, "--help").out
    facts = {}
    for place, (term, notes) in enumerate(_entries(text, "Arguments"), 1):
        facts[f"{place}: {term.partition(' <')[0]}"] = _facts(term, notes)
    for term, notes in _entries(text, "Options"):
        flags, value = re.fullmatch(r"(-[\w-]+(?:(?:, | / )-[\w-]+)*) ?(.*)", term).groups()
        names = re.split(", | / ", flags)
        for name in set(names) - {"--help"}:
            twin = "opposite of" if " / " in flags else "same as"
            twins = [f"{twin} {other}" for other in names if other != name]
            facts[name] = ["value" if value else "switch", *_facts(value, notes), *twins]
    found = {" ".join(command): dict(sorted(facts.items()))} if command else {}
    for name, _ in _entries(text, "Commands"):
        found |= usage(cli, *command, name)
    return found


def _entries(text, heading):
    section = text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0]
    for entry in re.findall(r"^  (\S.*(?:\n {3,}.*)*)", section, re.MULTILINE):
        term, *words = re.split(r"\s{2,}", entry)
        yield term, "".join(words).replace(" ", "")  # lines also wrap within words


def _facts(value, notes):
    facts = ["required" if re.search(r"[\[;]required]$", notes) else "optional"]
    facts += ["repeats"] * ("<list[" in value)
    facts += [f"default {default}" for default in re.findall(r"\[default:([^;\]]*)", notes)]
    if choices := re.fullmatch(r"<(\w+(?:\|\w+)+)>", value):
        facts += [f"choice {choice}" for choice in choices[1].split("|")]
    return facts
