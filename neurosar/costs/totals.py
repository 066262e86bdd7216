"""The energy, power and speed that follow from a bill and a pace, for hardware of either kind."""

from collections.abc import Sequence
from typing import Any

from neurosar.costs.energy import STATIC, Item
from neurosar.costs.point import Pace
from neurosar.costs.port import Transfers


def totals(
    items: Sequence[Item], pace: Pace, latency: float, transfers: Transfers | None
) -> dict[str, Any]:
    """Give these members of a report. Hardware that cannot keep up gets no energy or latency."""
    energy, period = sum(item.joules for item in items), pace.period
    [static] = (item.joules for item in items if item.what == STATIC)
    found = {
        "dynamic_energy": sum(item.joules for item in items if item.what != STATIC),
        "keeps_up": pace.keeps_up,
        "deadlines": pace.deadlines,
        "port_time": transfers and float(transfers.in_all.seconds.sum(2).mean(1).max()),
    }
    if pace.work:
        found |= {"max_throughput": 1 / pace.work, "static_power": static / period}
    if not pace.keeps_up:
        return found
    if period:
        found |= {"throughput": 1 / period, "power": energy / period, "duty": pace.work / period}
    return found | {
        "energy": energy,
        "static_energy": static,
        "energy_items": tuple(items),
        "latency": latency,
        "energy_delay_product": energy * latency,
    }
