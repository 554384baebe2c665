"""Draws the table of throughput in docs/performance.md as docs/performance.svg."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
ROW = re.compile(r"^\| `([\w-]+)`.*\| ([\d.]+) \(([\d.]+)-([\d.]+)\) \| ([\d.]+)", re.MULTILINE)

if __name__ == "__main__":
    names, *columns = zip(*ROW.findall(PAGE.read_text()), strict=True)
    ratios, lows, highs, targets = (list(map(float, column)) for column in columns)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": ""})
    figure, axes = plt.subplots(figsize=(7.5, 1 + 0.24 * len(names)), layout="constrained")
    colours = ["#2a7ab0" if ratio >= target else "#d9822b" for ratio, target in zip(ratios, targets, strict=True)]
    axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.hlines(names, lows, highs, color="#555", linewidth=0.8)
    axes.scatter(targets, names, marker="|", s=110, color="black", zorder=3)
    axes.axvline(1, color="#555", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.4, 1.2 * max(highs)), ylim=(len(names) - 0.4, -0.6))
    ticks = [tick for tick in (0.5, 1, 2, 4, 8, 16, 32, 64) if tick < max(highs)]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel("Speed over the closest peer's. A tick is the target; orange missed it.")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})
