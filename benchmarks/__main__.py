"""Measure sktangent beside its peers and its own earlier commits. Linux only."""

import argparse
import sys
import zlib
from collections import defaultdict
from dataclasses import replace

from . import products, quick, report
from .runner import Runner
from .suites import FAMILIES, SUITES


def _parser():
    listed = "\n".join(f"  {name}: {' '.join(some)}" for name, some in FAMILIES.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"families, and their suites:\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, flag = parser.add_argument, {"action": "store_true"}
    add("names", nargs="*", help="families or suites; by default all")
    add("--quick", **flag, help="a few cases of each; exit with 1 on a real loss")
    add("--against", metavar="COMMIT", action="append", default=[], help="a peer")
    add("--commit", help="measure this commit in place of the working tree")
    add("--patch", metavar="FILE", help="Python that alters the measured product")
    add("--seed", type=int, help="the first seed; by default each version has its own")
    add("--draws", type=int, help="the number of seeds for each case")
    add("--cases", nargs="+", help="only these cases")
    add("--no-peers", **flag, help="leave out the other libraries")
    add(
        "--without", nargs="+", default=[], metavar="PEER", help="leave out these peers"
    )
    add("--anew", **flag, help="measure again what is kept")
    add("--write", **flag, help="renew those tables that docs/benchmarks.md has")
    return parser


def _chosen(parser, options):
    """Return the name, the suite and the cases of all that is asked for."""
    found = {}
    for name in options.names or FAMILIES:
        if name not in {*SUITES, *FAMILIES}:
            parser.error(f"{name!r} is no family or suite. --help lists them.")
        for own in FAMILIES.get(name, [name]):
            peers = {
                k: f for k, f in SUITES[own].peers.items() if k not in options.without
            }
            suite = replace(SUITES[own], peers=peers)
            cases = suite.quick if options.quick else suite.cases
            if cases := [c for c in cases if c in (options.cases or cases)]:
                found[own] = own, suite, cases
    if not found:
        parser.error("These suites have none of those cases.")
    return found.values()


def main():
    parser = _parser()
    options = parser.parse_args()
    chosen, is_quick = _chosen(parser, options), options.quick
    if options.write and (
        is_quick
        or options.cases
        or options.no_peers
        or options.patch
        or options.against
    ):
        parser.error("--write needs whole suites of one product that is not patched.")
    if (options.draws is not None and options.draws < 1) or (options.seed or 0) < 0:
        parser.error("--draws must be at least 1, and --seed at least 0.")
    if is_quick and options.against[1:]:
        parser.error("--quick takes one commit to compare with.")
    commit, others = (
        options.commit,
        options.against or [products.LAST_RELEASE] * is_quick,
    )
    product = products.of_commit(commit) if commit else products.of_working_tree()
    product = product.patched(options.patch) if options.patch else product
    # Each version of the code meets new problems, and a stopped run meets the same.
    fresh = zlib.crc32(product.name.encode()) % 10**6 * 1000
    families, everyone = defaultdict(list), [product, *map(products.of_commit, others)]
    with Runner(everyone, options.anew) as runner:
        for name, suite, cases in chosen:
            first = fresh if is_quick or suite.is_drawn else 0
            first = first if options.seed is None else options.seed
            count = options.draws or (suite.n_quick if is_quick else suite.n_seeds)
            seeds, with_peers = (
                range(first, first + count),
                not (is_quick or options.no_peers),
            )
            results = runner.run(name, suite, cases, seeds, with_peers)
            if is_quick:
                # Each estimator's drawn problems are enough for a verdict of their own.
                family = next(f for f, some in FAMILIES.items() if name in some)
                families[name if family == "drawn" else family].append(results)
                continue
            print(f"## {name}\n\n{report.text_of(results)}\n", flush=True)
            if options.write and name in report.shown():
                report.write(name, report.text_of(results, is_brief=True))
                report.write("libraries", report.libraries())
    if is_quick:
        text, lost = quick.judged(families)
        print(f"{product.name} over {everyone[1].name}, from seed {first}\n\n{text}\n")
        if lost:
            sys.exit("\n".join(["Worse:", *lost]))
        print("No real loss.")


if __name__ == "__main__":
    main()
