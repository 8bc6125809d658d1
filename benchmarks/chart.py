"""Draws the jobs' ratios as an SVG file."""

from pathlib import Path

COLOURS = {"tf.data": "#d9730d", "Grain": "#2a7f62", "DataLoader": "#4a63c8"}


def draw(ratios: dict[str, dict[str, float]], path: Path) -> None:
    """`ratios` has, for each job and peer, how many times as fast feedline was."""
    from matplotlib import figure, rc_context

    bars = sum(map(len, ratios.values()))
    chart = figure.Figure(
        figsize=(7.5, 0.7 + 0.22 * bars + 0.1 * len(ratios)), layout="constrained"
    )
    axes = chart.subplots()
    place, middles = 0.0, []
    for by_peer in ratios.values():
        middles.append(place + (len(by_peer) - 1) / 2)
        for peer, ratio in by_peer.items():
            axes.barh(place, ratio, 0.85, color=COLOURS[peer])
            label = f"{ratio:.{2 if ratio < 1 else 1}f}x {peer}"
            axes.text(max(ratio, 1) + 0.08, place, label, va="center", size=9)
            place += 1
        place += 0.5
    most = max(ratio for by_peer in ratios.values() for ratio in by_peer.values())
    axes.set(xlim=(0, 1.25 * most), ylim=(place - 0.75, -0.75))
    axes.set_xlabel("How many times as fast feedline is, on two cores. At the line they are level.")
    axes.set_yticks(middles, ratios)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "feedline"}):
        chart.savefig(path, metadata={"Date": None})
