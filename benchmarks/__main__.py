"""Times the workloads beside their peers. Results must agree before a time counts."""

from __future__ import annotations

import argparse
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path

import detfuse as df

from .bench import Bench
from .cuda_model import driver_double, schedule_checks
from .first_call import first_call_seconds, print_first_calls
from .inputs.sweeps import read_sweep
from .measure.results import Result, Run
from .measure.variants import USUAL, VARIANTS, Variant, cliffs
from .reports.summary import milliseconds, print_report
from .workloads import WORKLOADS


def run_and_report(
    bench: Bench, names: Sequence[str], variants: Sequence[Variant], with_latency: bool, path: Path
) -> bool:
    """Says whether every result was right. The file is kept whole, in case the run is cut short."""
    run = Run(bench.device, bench.describe())
    print(run.machine, flush=True)
    if not bench.with_peers:
        print("With no peers, results are not checked.")
    usual: dict[str, Result] = {}
    for variant in (USUAL, *variants):
        for result in bench.measure_all(names, variant):
            name = result.workload
            if variants:
                result.cliffs = cliffs(variant, result, usual.setdefault(name, result))
            run.results.append(result)
            run.save(path)
            time = "FAILED" if result.error else f"{milliseconds(result.seconds)} ms"
            print(f"{name}, {variant.name}: {time}", *result.cliffs, sep="; ", file=sys.stderr)
    if with_latency:
        run.overhead_seconds = bench.overhead_seconds()
        for result in (result for result in run.results if result.seconds):
            seconds = first_call_seconds(result.workload, bench.device)
            result.empty_cache_seconds, result.warm_cache_seconds = seconds
            run.save(path)

    print_report(run)
    if importlib.util.find_spec("matplotlib"):
        from .reports.chart import save_chart

        print(f"Saved {path} and {save_chart(path)}")
    else:
        print(f"Saved {path}. With matplotlib, './dev bench chart FILE' draws it.")
    return not any(result.error for result in run.results)


def _variants(text: str) -> list[Variant]:
    names = list(VARIANTS) if text == "all" else text.split(",")
    if unknown := set(names) - set(VARIANTS):
        raise argparse.ArgumentTypeError(f"no variant is named {', '.join(sorted(unknown))}")
    return [VARIANTS[name] for name in dict.fromkeys(names)]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"of {', '.join(WORKLOADS)}")
    add("--device", choices=["cpu", "cuda"], help="default: a GPU if there is one")
    add("--no-peers", action="store_true", help="time detfuse alone")
    add("--no-latency", action="store_true", help="skip first calls and overhead")
    add("--seconds", type=float, help="for each workload (default: 2, or 0.5 for a variant)")
    add(
        "--variants",
        type=_variants,
        default=[],
        metavar="LIST",
        help=f"look for cliffs: 'all', or some of {','.join(VARIANTS)}",
    )
    add("--schedules", action="store_true", help="run the CUDA schedule checks")
    add("--backend", action="store_true", help="time torchvision's _roi_align, compiled")
    add("--sweep", type=Path, help="a LiDAR .bin file (default: a synthetic sweep)")
    add("--columns", type=int, help="float32s in a point, unless it has 4 or 5")
    add("--out", type=Path, default=Path("out"), help="for the JSON and the chart (default: out)")
    return parser


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no workload is named {', '.join(sorted(unknown))}")
    names = list(dict.fromkeys(options.names or WORKLOADS))
    variants = options.variants
    seconds = (0.5 if variants else 2) if options.seconds is None else options.seconds
    if not 0 < seconds <= 3600:
        parser.error(f"--seconds must be above 0 and at most 3600, got {seconds}")
    try:
        sweep = read_sweep(options.sweep, options.columns) if options.sweep else None
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.sweep}: {error}")

    emulated = driver_double.is_loaded()
    if options.schedules:
        if not emulated:
            parser.error("the schedule checks need the driver double: use ./dev bench --schedules")
        passed = schedule_checks.report(names, sweep)
        if not options.no_latency:
            print_first_calls(names)
        return 0 if passed else 1
    device = options.device or ("cuda" if not emulated and df.cuda.device_count() else "cpu")
    if device == "cuda" and (emulated or not df.cuda.device_count()):
        parser.error("timing CUDA needs a GPU: the driver double shows logic, never speed")
    bench = Bench(device, seconds, not options.no_peers, bool(variants), sweep)
    if options.backend:
        from . import compiled_roi_align

        print(bench.describe(), flush=True)
        compiled_roi_align.report(device, seconds)
        return 0
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make {options.out}: {error}")
    path = options.out / f"{'variants' if variants else 'bench'}-{device}.json"
    with_latency = not (options.no_latency or variants)
    return 0 if run_and_report(bench, names, variants, with_latency, path) else 1


if __name__ == "__main__":
    sys.exit(main())
