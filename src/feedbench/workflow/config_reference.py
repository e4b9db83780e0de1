"""The parts of the docs that are made from the code.

`python -m feedbench.workflow.config_reference`, in the checkout, rewrites config/config.yaml, the tables
of docs/reference/configuration.md and the graph of docs/reference/architecture.md.
"""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from feedbench.loading.stores import STORES
from feedbench.sections import Section
from feedbench.workflow import efforts
from feedbench.workflow.config import CONFIG_VERSION, Config

_RULE = re.compile(r"^(?:rule|checkpoint) (\w+):\n(.*?)(?=^\S|\Z)", re.MULTILINE | re.DOTALL)
KEYS_HEADING = "## Keys\n"
_EFFORT = """\
## Effort

`effort` chooses one column of these defaults. It also lengthens the measurements that have no key, such as the check of
the forecast. Among the codecs, `plain` leaves out Blosc's variants, and `blosc` is `none` and PyTables' Blosc.
"""
_INTRODUCTION = f"""\
# feedbench's settings. Every key is optional, and is shown with its default. Most nulls follow `effort`.
# To set one, remove the `# ` in front of it and of its section. Paths start at the working directory.

version: {CONFIG_VERSION}
"""


def _keys(section: Section, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str, Any]]:
    """The path, description and default of each key. A section's default is the section."""
    defaults = section.model_dump(mode="json")
    for name, field in type(section).model_fields.items():
        value, path = getattr(section, name), (*above, name)
        description = field.description or (type(value).__doc__ if isinstance(value, Section) else "") or ""
        yield path, " ".join(description.split()), value if isinstance(value, Section) else defaults[name]
        if isinstance(value, Section):
            yield from _keys(value, path)


def _as_yaml(value: Any) -> str:
    return yaml.safe_dump([value], default_flow_style=True, width=1000).strip()[1:-1]


def commented_config() -> str:
    lines = [_INTRODUCTION.rstrip()]
    for path, description, default in _keys(Config()):
        if path != ("version",):
            indent = "  " * (len(path) - 1)
            lines += [""] * (len(path) == 1)
            lines += textwrap.wrap(description, 118, initial_indent=f"# {indent}# ", subsequent_indent=f"# {indent}# ")
            lines.append(f"# {indent}{path[-1]}:" + ("" if isinstance(default, Section) else f" {_as_yaml(default)}"))
    return "\n".join(lines) + "\n"


def keys_table() -> str:
    head, lines = "| Key | Default | Meaning |\n|---|---|---|", []
    for path, description, default in _keys(Config()):
        text = description.replace("|", "\\|").replace("<", "&lt;")
        if not isinstance(default, Section):
            lines.append(f"| `{'.'.join(path)}` | {'' if default is None else f'`{_as_yaml(default)}`'} | {text} |")
        elif len(path) == 1:
            lines.append(f"\n### {text.rstrip('.')}\n\n{head}")
    return "\n".join([KEYS_HEADING, head, *lines, "", _effort_table()]) + "\n"


def _effort_table() -> str:
    lines = [_EFFORT, "| Key | Sets | quick | standard | thorough |\n|---|---|---|---|---|"]
    for preset in (each for each in vars(efforts).values() if isinstance(each, efforts.Preset) and each.key):
        values = (preset.quick, preset.standard, preset.thorough)
        cells = ("all" if value == list(STORES) else _as_yaml(value).strip("[]") or "none" for value in values)
        lines.append(f"| `{preset.key}` | {preset.meaning} | {' | '.join(cells)} |")
    return "\n".join(lines)


def rule_graph(folder: Path) -> str:
    """A Mermaid chart of the stages. Snakemake's --rulegraph stops at checkpoints that have not run."""
    names = re.findall(r'include: "(rules/\w+\.smk)"', (folder / "Snakefile").read_text())
    rules = _RULE.findall("".join((folder / name).read_text() for name in names))
    inputs = {rule: list(dict.fromkeys(re.findall(r"rules\.(\w+)", body))) for rule, body in rules if "/{key}/" in body}
    before, lines = dict[str, set[str]](), []
    for rule, producers in inputs.items():  # A rule can name only those above it.
        implied = set[str]().union(*(before[each] for each in producers))
        before[rule] = implied | set(producers)
        if direct := [each for each in producers if each not in implied]:
            lines.append(f"  {' & '.join(direct)} --> {rule}")
    return "\n".join(["```mermaid", "flowchart LR", *lines, "```"]) + "\n"


if __name__ == "__main__":
    Path("config/config.yaml").write_text(commented_config(), encoding="utf-8")
    page = Path("docs/reference/configuration.md")
    page.write_text(page.read_text(encoding="utf-8").partition(KEYS_HEADING)[0] + keys_table(), encoding="utf-8")
    page = Path("docs/reference/architecture.md")
    page.write_text(re.sub(r"```mermaid\n.*?```\n", rule_graph(Path()), page.read_text(), count=1, flags=re.DOTALL))
