"""Draws the graph of the stages from the inputs that the rules declare, for docs/reference/architecture.md."""

import re
from pathlib import Path

_RULE = re.compile(r"^(?:rule|checkpoint) (\w+):\n(.*?)(?=^\S|\Z)", re.MULTILINE | re.DOTALL)


def rule_graph(folder: Path) -> str:
    """A Mermaid chart with a box per rule file. Snakemake's --rulegraph stops at checkpoints that have not run."""
    lines, edges = ["flowchart LR"], []
    for name in re.findall(r'include: "(rules/\w+\.smk)"', (folder / "Snakefile").read_text()):
        stages = {rule: body for rule, body in _RULE.findall((folder / name).read_text()) if "/{key}/" in body}
        if stages:
            lines += [f'  subgraph {Path(name).stem}_rules ["{name}"]', f"    {'; '.join(stages)}", "  end"]
        for rule, body in stages.items():
            if producers := dict.fromkeys(re.findall(r"rules\.(\w+)", body)):
                edges.append(f"  {' & '.join(producers)} --> {rule}")
    return "\n".join(["```mermaid", *lines, *edges, "```"]) + "\n"
