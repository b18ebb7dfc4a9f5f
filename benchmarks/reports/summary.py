"""Prints a benchmark run as tables."""

from __future__ import annotations

from collections.abc import Sequence

from ..measure.results import Result, Run
from ..measure.targets import (
    EMPTY_CACHE_SECONDS,
    GPU_COPY_SHARES,
    OVERHEAD_SPEED_UP,
    WARM_CACHE_SECONDS,
)
from ..measure.variants import USUAL, VARIANTS
from .table import print_table


def milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return "FAILED"
    return f"{seconds * 1e3:.{3 if seconds < 1e-3 else 2 if seconds < 0.1 else 0}f}"


def _verdict(target: str, met: bool) -> str:
    return f"{target}, {'met' if met else 'MISSED'}"


def _against(result: Result, peer: str | None) -> list[str]:
    if peer is None:
        return ["", ""]
    return [f"{peer} {milliseconds(result.peer_seconds[peer])}", f"{result.speed_up(peer):.2f}x"]


def _speed_row(result: Result, device: str) -> list[str]:
    peer, verdict, share = result.target_peer(), "", ""
    if peer:
        target = result.targets[peer]
        verdict = _verdict(f"{target:.3g}x", result.speed_up(peer) >= target)
    elif result.targets and result.peer_seconds:
        verdict = f"needs {' or '.join(result.targets)}"
    if result.seconds and result.copy_seconds:
        # On a GPU, the rates leave out the host's part of a call.
        copy = result.peer_device_seconds.get("a copy", result.copy_seconds)
        ratio = copy / (result.device_seconds() or result.seconds)
        share = f"{ratio:.0%} of {result.moved_bytes / copy / 1e9:.0f} GB/s"
        if device != "cpu" and (least := GPU_COPY_SHARES.get(result.workload)):
            share += "; " + _verdict(f"{least:.0%}", ratio >= least)
    return [
        result.workload,
        milliseconds(result.seconds),
        *_against(result, peer),
        verdict,
        *_against(result, result.fastest_peer()),
        share,
    ]


def _print_speed(results: Sequence[Result], device: str) -> None:
    header = ["workload", "detfuse, ms", "target's peer, ms", "speed-up", "target"]
    header += ["fastest peer, ms", "speed-up", "share of the copy rate"]
    print_table(header, [_speed_row(result, device) for result in results])

    peers = list(dict.fromkeys(peer for result in results for peer in result.peer_seconds))
    rows = [
        [
            r.workload,
            *(milliseconds(r.peer_seconds[p]) if p in r.peer_seconds else "" for p in peers),
        ]
        for r in results
    ]
    print_table(["every peer, ms", *peers], rows)


def _print_device_times(results: Sequence[Result]) -> None:
    def microseconds(seconds: float) -> str:
        return f"{seconds * 1e6:.1f}"

    rows = [
        [
            result.workload,
            microseconds(result.device_seconds()),
            "; ".join(
                f"{peer} {microseconds(s)}" for peer, s in result.peer_device_seconds.items()
            ),
        ]
        for result in results
    ]
    print_table(["workload", "on the device, us", "peers on the device, us"], rows)
    rows = [[r.workload, name, microseconds(s)] for r in results for name, s in r.kernel_seconds]
    print_table(["workload", "kernel or copy", "us"], rows)


def _within(seconds: float | None, limit: float) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1e3:.0f}" + ("" if seconds <= limit else ", MISSED")


def _print_costs(results: Sequence[Result], device: str) -> None:
    cold, warm = EMPTY_CACHE_SECONDS[device], WARM_CACHE_SECONDS
    rows = []
    for result in results:
        peaks = {name: f"{size / 2**20:.1f}" for name, size in result.peak_bytes.items()}
        rows.append(
            [
                result.workload,
                peaks.pop("detfuse", ""),
                "; ".join(f"{name} {size}" for name, size in peaks.items()),
                _within(result.empty_cache_seconds, cold),
                _within(result.warm_cache_seconds, warm),
            ]
        )
    header = ["workload", "peak, MiB", "peers' peaks, MiB"]
    header += [
        f"first call, ms (<= {cold * 1e3:.0f})",
        f"from the disk cache (<= {warm * 1e3:.0f})",
    ]
    print_table(header, rows)


def _print_overhead(times: dict[str, float]) -> None:
    rows = []
    for name, seconds in times.items():
        ratio = seconds / times["detfuse"]
        verdict = _verdict(f"{OVERHEAD_SPEED_UP}x", ratio >= OVERHEAD_SPEED_UP)
        speed_up = "" if name == "detfuse" else f"{ratio:.2f}x"
        rows.append([name, f"{seconds * 1e6:.1f}", speed_up, verdict * (name == "torch.compile")])
    print_table(["x * 2 + 1 on 8 elements", "us", "speed-up", "target"], rows)


def _print_variants(results: Sequence[Result]) -> None:
    found = {(result.workload, result.variant): result for result in results}
    names = dict.fromkeys(result.workload for result in results)
    variants = [v for v in (USUAL.name, *VARIANTS) if any(r.variant == v for r in results)]

    def cell(result: Result | None) -> str:
        if result is None:
            return ""
        peer = result.target_peer() or result.fastest_peer()
        ratio = f" ({result.speed_up(peer):.2f}x)" if peer and result.seconds else ""
        return milliseconds(result.seconds) + ratio + " CLIFF" * bool(result.cliffs)

    rows = [[name, *(cell(found.get((name, v))) for v in variants)] for name in names]
    print_table(["ms (speed-up over the target's peer)", *variants], rows)


def print_report(run: Run) -> None:
    if any(result.variant != USUAL.name for result in run.results):
        _print_variants(run.results)
    else:
        _print_speed(run.results, run.device)
        if on_a_gpu := [result for result in run.results if result.kernel_seconds]:
            _print_device_times(on_a_gpu)
        _print_costs(run.results, run.device)
    if run.overhead_seconds:
        _print_overhead(run.overhead_seconds)
    for result in run.results:
        for line in filter(None, [result.error, *result.cliffs, *result.notes]):
            print(f"{result.workload}, {result.variant}: {line}")
