"""The output of the product benchmark."""

from dataclasses import dataclass

import neurond
from benchmarks.product.interfaces import INTERFACE_NAMES

MIN_GAP_SECONDS = 0.005
COLUMN_WIDTH = 11


@dataclass(frozen=True)
class Timing:
    case_name: str
    size: int
    operation: str
    interface: str
    seconds: float
    peer_seconds: float

    @property
    def label(self) -> str:
        return f"{self.case_name:<12}{self.size:>10,} {self.operation:<11}{self.interface:<6}"


def format_milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return " " * COLUMN_WIDTH
    decimals = 1 if seconds < 0.1 else 0
    return f"{seconds * 1000:{COLUMN_WIDTH},.{decimals}f}"


def print_column_headers() -> None:
    headers = "".join(name.rjust(COLUMN_WIDTH) for name in ("peer", *INTERFACE_NAMES, "memory"))
    print(f"{'Times in ms':<13}{headers}")


def print_case_header(case_name: str, size: int, peer_name: str, model: neurond.Model) -> None:
    header = f"\n{case_name}, {size:,}, against {peer_name}"
    if model.classes:
        header += f"; accuracy {model.metrics['accuracy']:.3f}, baseline {model.baseline['accuracy']:.3f}"
    print(header)


def print_operation_row(operation: str, peer_seconds: float, durations: dict[str, float], peak_bytes: int) -> None:
    cells = format_milliseconds(peer_seconds)
    for interface in INTERFACE_NAMES:
        cells += format_milliseconds(durations.get(interface))
    print(f"  {operation:<11}{cells}{peak_bytes // 2**20:7} MiB", flush=True)


def print_worst_scaling(timings: list[Timing], count: int) -> None:
    """Print the `count` timings that grow most when the input is 10 times larger."""
    timings_by_key = {(timing.case_name, timing.size, timing.operation, timing.interface): timing for timing in timings}
    pairs = []
    for small in timings:
        large = timings_by_key.get((small.case_name, small.size * 10, small.operation, small.interface))
        if large is not None:
            pairs.append((small, large))
    pairs.sort(key=lambda pair: pair[1].seconds / pair[0].seconds, reverse=True)

    print("\nLargest increases in time for 10 times the input")
    for small, large in pairs[:count]:
        peer_growth = large.peer_seconds / small.peer_seconds
        print(f"  {large.label}{large.seconds / small.seconds:7.1f}x, peer {peer_growth:.1f}x")


def print_largest_gaps(timings: list[Timing], count: int) -> None:
    """Print the `count` timings with the highest ratio to the peer's time."""
    gaps = [timing for timing in timings if timing.seconds > timing.peer_seconds + MIN_GAP_SECONDS]
    gaps.sort(key=lambda timing: timing.seconds / timing.peer_seconds, reverse=True)

    print(f"\n{len(gaps)} of {len(timings)} times exceed the peer's by more than {MIN_GAP_SECONDS * 1000:g} ms")
    for timing in gaps[:count]:
        print(
            f"  {timing.label}{timing.seconds / timing.peer_seconds:7.1f}x{format_milliseconds(timing.seconds)} ms "
            f"against{format_milliseconds(timing.peer_seconds)} ms"
        )
