"""Published timings, by Shaohuai Shi and others (MG-WFBP and OMGS-SGD; github.com/HKBU-HPML)."""

from feedbench.fitting.collectives import Piecewise, Segment
from feedbench.fitting.rank_counts import Curve, Layout

TOPK_CONSTANTS = {"p102-100": 2.18896957e-10, "v100": 4.99671953e-10}
# By rank count: (α in s, β in s/B) of the whole collective, and for 1gbe a second pair from 1 MiB.
_LINES: dict[str, dict[int, list[tuple[float, float]]]] = {
    "1gbe": {
        2: [(1.6e-3, 1.0e-8), (4.4e-3, 5.8e-9)],
        4: [(2.7e-3, 1.3e-8), (5.6e-3, 7.4e-9)],
        8: [(4.0e-3, 1.5e-8), (7.68e-3, 8.2e-9)],
        16: [(1.7e-3, 1.7e-8), (2.1e-3, 1.7e-8)],
    },
    "10gbe": {2: [(1.5e-5, 5.7e-11)], 4: [(3.6e-5, 1.1e-10)], 8: [(8.5e-5, 1.4e-10)], 16: [(1.4e-4, 2.0e-10)]},
    "10gbe-allreduce": {8: [(5.230e-4, 8.571e-10)], 16: [(9.081e-4, 7.396e-10)]},
}
CAUTIONS = {
    "1gbe": "The 1gbe preset was measured for all-gather, and is assumed for all-reduce. Its α at 16 ranks was tuned "
    "by its authors, and lies below the one at 8.",
    "10gbe": "The 10gbe preset implies more than a 10 Gbit/s link can carry; for all-reduce on 10 GbE, prefer "
    "10gbe-allreduce.",
}


def preset_curves(name: str) -> list[Curve]:
    """They stand for one rank on each node."""
    curves = []
    for collective in ("all_reduce",) if name == "10gbe-allreduce" else ("all_reduce", "all_gather"):
        borrowed = name == "1gbe" and collective == "all_reduce"
        for ranks, lines in _LINES[name].items():
            cost = Piecewise(tuple(Segment(place * 2**20, *line) for place, line in enumerate(lines)))
            assumption = "the preset was measured for all_gather" if borrowed else ""
            curves.append(Curve(name, collective, Layout(ranks, ranks), cost, preset=True, assumption=assumption))
    return curves
