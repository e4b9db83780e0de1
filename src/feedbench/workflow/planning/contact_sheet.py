"""Plans the contact sheet of the audit."""

from feedbench.preparing.contact_sheet import SheetSettings
from feedbench.preparing.sources.protocol import Source
from feedbench.workflow.plan import Plan
from feedbench.workflow.tasks import Cost, Stage, Task

GATHER = Stage("gather_pictures")


def plan_contact_sheet(plan: Plan, source: Source, listing: Task, manifest: Task, table: Cost) -> None:
    """`table` is the cost of holding a row for each image."""
    cost = Cost(table.memory_bytes + 12 * source.max_pixels, table.seconds + 60)
    task = plan.add(GATHER, "pictures", SheetSettings(source), {"listing": listing, "manifest": manifest}, cost)
    plan.publish("audit", task, "tables/contact_sheet.parquet")
    plan.figure("audit", "contact_sheet")
