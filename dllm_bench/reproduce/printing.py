"""The plan, the checks and the results, for the terminal."""

from tabulate import tabulate

from dllm_bench.metrics.tables.results import Results
from dllm_bench.report.tables.layout import listed_table
from dllm_bench.reproduce.cells import PlannedCell, PlannedTable
from dllm_bench.words import counted


def plan_row(planned: PlannedCell) -> dict[str, object]:
    cell = planned.cell
    settings = planned.accuracy[0].settings
    items = min(filter(None, (settings.limit, cell.items)), default=None)
    return {
        "model": cell.model,
        "task": cell.task,
        "method": cell.method,
        "length": settings.gen_length,
        "items": items or "all",
        "timed": planned.speed[0].settings.limit,
        "seeds": len(planned.accuracy),
        "published": ", ".join(f"{name} {value:g}" for name, value in cell.published.items()),
    }


def plan_text(planned: PlannedTable) -> str:
    if planned.is_for_claims:
        methods = "; ".join(dict.fromkeys(each.cell.method for each in planned.cells))
        cells = counted(len(planned.cells), "cell")
        return f"{planned.table.title}: {cells}, as far as the claims need them ({methods})\n"
    rows = [plan_row(cell) for cell in planned.cells]
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    filled = {key: values for key, values in columns.items() if any(values)}
    return f"{planned.table.title}: {len(rows)} cells\n{tabulate(filled, headers='keys')}\n"


def results_text(results: Results) -> str:
    table = listed_table(results)
    rows = [["\n".join(cell) for cell in row] for section in table.sections for row in section]
    body = tabulate(
        rows,
        headers=[column.heading for column in table.columns],
        disable_numparse=True,
        colalign=["left" if column.is_text else "right" for column in table.columns],
    )
    return "\n".join([table.title, body, *table.all_notes, ""])
