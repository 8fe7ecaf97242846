"""The commands that inspect plans and tools without running anything: check, schema and tools."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sagaplan.cli.options import JsonOption, ToolsOption
from sagaplan.cli.output import Exit, echo, one_line, print_json
from sagaplan.errors import NotFound, SetupError
from sagaplan.plan.durations import format_duration

if TYPE_CHECKING:
    from sagaplan.plan.policy import ToolSpec

commands = typer.Typer()

_PANEL = "Plans and tools"


@commands.command(rich_help_panel=_PANEL)
def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A plan in YAML or JSON.", readable=False)],
    tools: ToolsOption = None,
    role: Annotated[
        list[str] | None, typer.Option(help="Also check that someone with this role may run it. Repeatable.")
    ] = None,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Draw the plan as a Mermaid chart.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Check a plan and show what it would do, without running it."""
    from sagaplan.cli.dry_run import show_dry_run
    from sagaplan.plan.check import check_file
    from sagaplan.plan.policy import Actor
    from sagaplan.project.loading import load_project

    project = load_project(tools)
    specs = project.tools.specs()
    actor = Actor(name="the given actor", roles=tuple(role[:100])) if role else None
    report = check_file(file, specs, actor=actor, playbooks=project.playbooks)
    show_dry_run(report, specs, name=str(file), as_json=as_json, mermaid=mermaid)
    if not report.ok:
        raise typer.Exit(Exit.BAD_INPUT)


@commands.command(rich_help_panel=_PANEL)
def schema(tools: ToolsOption = None, as_json: JsonOption = False) -> None:
    """Print the JSON Schema of a plan file, for editors. In a project it names the tools and arguments."""
    from sagaplan.plan.editor_schema import plan_schema

    try:
        specs = _specs(tools)
    except SetupError as error:
        if error.code != "NO_TOOLS":
            raise
        specs = {}
    print_json(plan_schema(specs))


@commands.command("tools", rich_help_panel=_PANEL)
def list_tools(
    name: Annotated[str | None, typer.Argument(metavar="[TOOL]", help="Show only this tool.")] = None,
    tools: ToolsOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the tools with their arguments and policies."""
    from sagaplan.plan.problems import did_you_mean

    specs = _specs(tools)
    if name is not None and name not in specs:
        hint = did_you_mean(name, specs) or " List them with: sagaplan tools"
        raise NotFound(f"No tool is named {name!r}.{hint}", code="UNKNOWN_TOOL")
    shown = list(specs.values()) if name is None else [specs[name]]
    if as_json:
        print_json([spec.model_dump(mode="json") for spec in shown])
    else:
        blocks = ("\n    ".join(map(one_line, _describe(spec, full=name is not None))) for spec in shown)
        echo("\n\n".join(blocks) or "The toolbox is empty. Declare a tool with @tools.read or @tools.write.")


def _specs(tools: str | None) -> "dict[str, ToolSpec]":
    from sagaplan.project.loading import load_project

    return load_project(tools).tools.specs()


def _describe(spec: "ToolSpec", *, full: bool) -> Iterator[str]:
    from sagaplan.plan.check.types import UNKNOWN, of_schema

    input_type, output_type = of_schema(spec.input_schema), of_schema(spec.output_schema)
    required = {name for option in input_type.options for name in option.required}
    yield f"{spec.name} ({spec.policy.effect})"
    yield from spec.description.strip().splitlines()[: None if full else 1]
    for name in input_type.names():
        field_type = input_type.field(name) or UNKNOWN
        yield f"takes {name}{'' if name in required else ' (optional)'}: {field_type.describe()}"
        field = spec.input_schema.get("properties", {}).get(name)
        if full and isinstance(field, dict):
            yield from (f"  {line}" for line in str(field.get("description", "")).splitlines())
    yield f"returns {output_type.describe()}" + (
        f" with {', '.join(output_type.names())}" if output_type.names() else ""
    )
    yield "; ".join(_policy(spec))


def _policy(spec: "ToolSpec") -> Iterator[str]:
    from sagaplan.cli.chart import describe_approval

    policy = spec.policy
    if policy.writes or policy.gate:
        yield describe_approval(policy.gate)
    if policy.writes:
        yield f"undone by {policy.undo.name}" if policy.undo else "cannot be undone"
        yield "idempotent" if policy.idempotent else "not idempotent"
    yield f"timeout {format_duration(policy.attempt_policy.timeout)}"
    yield f"attempts {policy.attempt_policy.attempts}"
    if policy.roles:
        yield f"for the role {' or '.join(policy.roles)}"
    yield from (f"requires {' or '.join(group)}" for group in policy.requires)
    if policy.fallback:
        yield f"falls back on {policy.fallback}"
    if policy.queue:
        yield f"on the queue {policy.queue}"
    yield from (
        word for word, enabled in (("prepared", policy.prepares), ("inline", policy.inline)) if enabled
    )
