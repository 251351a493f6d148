"""`init --from`: a site file from a batch script that works on the user's cluster. Nothing in it is run."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import yaml

from slurmbench._config import sbatch
from slurmbench._config.document import Document, Text, read_text, text
from slurmbench._config.layers import Site
from slurmbench._config.validation import validate
from slurmbench._model.errors import InputError
from slurmbench._model.slurm import GPU_OPTIONS, LOAD_COMMAND, OWN_KEYS, PURGE, RESERVED

FILE_NAME = "site.yaml"
_OF_THAT_JOB = ("job-name", "dependency", "begin", "deadline", "hold", "input", "verbose")
_PREPARES = re.compile(
    r"(module|ml|source|\.|export|unset|ulimit|spack (load|env)|\w*(conda|mamba) (de)?activate)\s"
    r"|eval .*(conda|mamba|spack|pyenv)|\w+=(\"[^\"]*\"|'[^']*'|\$\([^)]*\)|[^\s\"'])*$"
)
_PLAIN_NAMES = re.compile(r"[\w.][\w./+@:=~-]*(\s+[\w.][\w./+@:=~-]*)*")
_OPENS, _CLOSES = re.compile(r"(if|for|while|until|case)\b|.*\{$"), re.compile(r"(fi|done|esac)\b|\}")


def site_file(script: Path) -> tuple[str, list[str]]:
    """The file's text, and a line for each thing that it leaves out."""
    lines = list(_lines(script))
    start = next((index for index, line in enumerate(lines) if not line.startswith("#")), len(lines))
    header = [line for line in lines[:start] if line.startswith("#SBATCH")]
    if not header:
        raise InputError(f"{script} does not start with #SBATCH lines", "Give a script that sbatch takes.")
    notes = [
        f"{line.where}: {line} (sbatch ignores it too, as it follows a command)"
        for line in lines[start:]
        if line.startswith("#SBATCH")
    ]
    section = _request(header, notes) | _environment(lines[start:], notes)
    validate(Site, Document({text("slurm", f"{script}:1"): section}, str(script)))
    body = yaml.safe_dump({"slurm": _plain(section)}, sort_keys=False, allow_unicode=True, width=1000)
    return f"# Check it with: slurmbench doctor --site {FILE_NAME}\n{body}", notes


def _lines(script: Path) -> Iterator[Text]:
    """Those that are not blank, with continued ones joined."""
    joined, first = "", 0
    for number, line in enumerate(read_text(script).replace("\xa0", " ").splitlines(), 1):
        joined, first = joined + line, first if joined else number
        if joined.endswith("\\") and not joined.startswith("#"):
            joined = joined[:-1]
            continue
        if joined.strip():
            yield text(joined.strip(), f"{script}:{first}")
        joined = ""


def _options(line: Text) -> Iterator[tuple[str, str]]:
    try:
        words = shlex.split(line.removeprefix("#SBATCH"), comments=True)
    except ValueError as error:
        raise InputError(f"{line.where}: {str(error).lower()}") from None
    while words:
        word = words.pop(0)
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
        elif word.startswith("-") and word[1:2] in sbatch.SHORT:
            name, value = sbatch.SHORT[word[1]], word[2:]
        else:
            raise InputError(f"{line.where}: '{word}' is no option of sbatch that one job can take")
        if not value and words and not words[0].startswith("-"):
            value = words.pop(0)
        yield sbatch.full_name(name), value or "true"


def _request(header: list[Text], notes: list[str]) -> dict[str, object]:
    section: dict[str, object] = {}
    options: dict[str, object] = {}
    for line in header:
        for name, value in _options(line):
            if name in RESERVED or name in _OF_THAT_JOB:
                notes.append(f"{line.where}: --{name} (it is about that job, and not the site)")
            elif name in sbatch.COUNTS_OF_ONE and value != "1":
                notes.append(f"{line.where}: --{name}={value} (a job is one task on one node)")
            elif name == "container-image":
                section[text("container", line.where)] = value
            elif name == "container-mounts":
                section[text("container_binds", line.where)] = value
            elif name in OWN_KEYS or (name == "exclusive" and value == "true"):
                section[text(OWN_KEYS.get(name, name), line.where)] = value
            else:
                options[text(name, line.where)] = value
    if options.keys() & set(GPU_OPTIONS):
        section.setdefault("gres", "none")  # or a config's own gres would ask for a second GPU
    return section | ({"options": options} if options else {})


def _commands(lines: list[Text]) -> Iterator[tuple[Text, bool]]:
    """Each with whether it always runs, and alone. One in a block or a pipe cannot be taken out of it."""
    depth = 0
    for line in lines:
        bare = re.sub(r"\"[^\"]*\"|'[^']*'|\$\([^)]*\)", lambda quoted: "_" * len(quoted[0]), line)
        bare = re.sub(r"(^|\s)#.*", "", bare)
        for part in re.finditer(r"(?:(?!&&)[^;])+", bare.replace("&&", " ;")):
            command = line[part.start() : part.end()].removesuffix("&").strip()
            depth += bool(_OPENS.match(command)) - bool(_CLOSES.match(command))
            if command:
                yield text(command, line.where), depth == 0 and not re.search(r"(?<!\|)\|(?!\|)", part[0])


def _environment(lines: list[Text], notes: list[str]) -> dict[str, object]:
    """`modules` are loaded before `setup` runs, so a module that follows another step stays a step."""
    modules: list[str] = []
    setup: list[str] = []
    for command, stands_alone in _commands(lines):
        names = LOAD_COMMAND.sub("", command)
        if not (stands_alone and _PREPARES.match(command)):
            notes.append(f"{command.where}: {command}")
        elif not setup and names != command and _is_plain_load(command, names):
            modules += names.split()
        else:
            setup.append(command)
    return {key: steps for key, steps in (("modules", modules), ("setup", setup)) if steps}


def _is_plain_load(command: str, names: str) -> bool:
    """`ml` alone also stands for Lmod's other verbs."""
    other_verb = re.match(r"ml\s+(use|unuse|unload|rm|swap|switch|reset|restore|list)\b", command)
    return names == PURGE or (bool(_PLAIN_NAMES.fullmatch(names)) and not other_verb)


def _plain(value: object) -> object:
    """As YAML writes it, and with no quotes around a count or a flag."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(str, value))
    return (
        True if value == "true" else int(str(value)) if re.fullmatch(r"[1-9]\d*", str(value)) else str(value)
    )
