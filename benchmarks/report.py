"""Results as Markdown, and their place in the manual."""

import os
import platform
import re

import numpy as np

from .products import ROOT
from .ratios import Ratio, over_best_peer, over_product
from .runner import versions
from .suite import PEERS

MANUAL = ROOT / "docs" / "benchmarks.md"


def cell(value):
    if not isinstance(value, float | np.floating):
        return str(value).replace("|", "\\|")
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)


def _columns(results):
    """Yield each column's title, owner, method and metric. The losses come first."""
    suite, (product, *others) = results.suite, results.products
    yield from ((peer, PEERS, peer, suite.loss) for peer in suite.peers)
    yield from ((method, product, method, suite.loss) for method in suite.ours)
    for other in others:
        yield from ((f"{m}, {other}", other, m, suite.loss) for m in suite.ours)
    methods = [(product, m) for m in suite.ours] + [(PEERS, p) for p in suite.peers]
    for owner, method in methods:
        names = dict.fromkeys(
            name for row in results.rows(owner, method) for name in row
        )
        for name in (n for n in names if n not in (suite.loss, "spent", "failure")):
            title = (
                f"{method}: {name}" if len(methods) > 1 else name[0].upper() + name[1:]
            )
            yield title, owner, method, name


def by_case(results):
    """Return a table with a row for each case, and then the paired ratios."""
    suite, header, columns = results.suite, ["Case"], []
    for title, *key in _columns(results):
        if np.isfinite(found := results.values(*key)).any():
            header.append(title)
            columns.append(suite.average(found, axis=1))
    rows = [*zip(results.cases, *columns, strict=True)]
    if len(rows) > 1 and suite.average is np.mean:
        rows.append(["mean", *(np.mean(some[~np.isnan(some)]) for some in columns)])
    parts, rows = [table(header, rows)], []
    for method in suite.ours:
        ratios = {"the best peer": over_best_peer(results, method)}
        ratios |= {
            one: over_product(results, one, method) for one in results.products[1:]
        }
        found = {name: Ratio.of(some) for name, some in ratios.items()}
        rows += [[f"{method} over {name}", r] for name, r in found.items() if r.count]
    if rows:
        parts.append(
            table([f"Ratio of the {suite.loss}", "Mean and 95% interval"], rows)
        )
    return "\n\n".join([*parts, *failures(results)])


def failures(results):
    """Return a table of the fits that raised or ran out of time, if there are any."""
    rows = [
        [f"{method}, {owner}", case, seed, metrics["failure"]]
        for (owner, method, case, seed), metrics in results.metrics.items()
        if "failure" in metrics and case in results.cases and seed in results.seeds
    ]
    return [table(["Failed", "Case", "Seed", "Cause"], rows)] * bool(rows)


def text_of(results, is_brief=False):
    """Return a suite's report, with what it was measured on."""
    seeds, suite = results.seeds, results.suite
    body = ((is_brief and suite.summary) or suite.report or by_case)(results)
    shown = f"seeds {seeds[0]} to {seeds[-1]}" if seeds[1:] else f"seed {seeds[0]}"
    return f"{body}\n\nCommit {results.products[0]}, {shown}, on {_processor()}."


def _processor():
    with open("/proc/cpuinfo", encoding="utf-8") as file:
        found = re.search(r"model name\s*: (.*)", file.read())
    return f"{os.cpu_count()} cores ({found[1] if found else platform.machine()})"


def libraries():
    return f"Python {platform.python_version()}, {', '.join(versions())}."


def shown(page=MANUAL):
    """Return the names that have a place in the manual."""
    return re.findall(r"<!-- end of (\S+) -->", page.read_text("utf-8"))


def write(name, text, page=MANUAL):
    """Replace what stands between a name's two marks in the manual."""
    start, end = f"<!-- {name} -->\n", f"\n<!-- end of {name} -->"
    before, found, rest = page.read_text("utf-8").partition(start)
    if not found or end not in rest:
        raise ValueError(
            f"{page.name} lacks the marks {start!r} and {end!r}. Add them."
        )
    page.write_text(f"{before}{start}\n{text}\n{rest[rest.index(end) :]}", "utf-8")
