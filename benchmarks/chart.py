"""Draws the ratios of a run as an SVG file."""

from pathlib import Path

COLOURS = {"tf.data": "#d9730d", "Grain": "#2a7f62", "DataLoader": "#4a63c8"}
_TICKS = [0.25, 0.5, 1, 2, 5, 10, 20, 50, 100, 200]


def draw(ratios: dict[str, dict[str, float]], path: Path) -> None:
    """`ratios` has, for each workload and peer, how many times as fast feedline was."""
    from matplotlib import figure, rc_context

    bars = sum(map(len, ratios.values()))
    chart = figure.Figure(figsize=(8, 1 + 0.19 * bars + 0.1 * len(ratios)), layout="constrained")
    axes = chart.subplots()
    place, middles, legend = 0.0, [], {}
    for by_peer in ratios.values():
        middles.append(place + (len(by_peer) - 1) / 2)
        for peer, ratio in by_peer.items():
            legend[peer] = axes.barh(place, ratio - 1, 0.85, left=1, color=COLOURS[peer])
            axes.text(1.05 * max(ratio, 1), place, f"{ratio:.1f}x", va="center", size=8)
            place += 1
        place += 0.5
    values = [ratio for by_peer in ratios.values() for ratio in by_peer.values()]
    axes.set_xscale("log")
    axes.set_xticks(_TICKS, [f"{tick:g}x" for tick in _TICKS])
    axes.set(xlim=(0.8 * min(1, *values), 1.6 * max(values)), ylim=(place - 0.5, -1))
    axes.set_xlabel("How many times as fast feedline is. Left of the line, the peer wins.")
    axes.set_yticks(middles, ratios)
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    chart.legend(legend.values(), legend, loc="outside upper center", ncols=3, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "feedline"}):
        chart.savefig(path, metadata={"Date": None})
