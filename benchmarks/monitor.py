"""The monitor in simulation, beside a z-test and a threshold. It also draws docs/false-rollbacks.svg."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from common import ROOT, print_table
from simulation import CHECKS, DAY, rollout

from alerts.stats.canary import evidence_worse


def sums(arm):
    """By minute: the weighted failures, the weights, and their squares."""
    scored = (arm.failed + arm.passed) / arm.probability
    return (
        np.bincount(arm.minute, values, DAY)
        for values in (arm.failed / arm.probability, scored, scored / arm.probability)
    )


def first(hits):
    return hits.argmax() if hits.any() else DAY


def threshold(canary, baseline, metrics):
    """Over 15% in the last hour."""
    failed, total, _ = (np.convolve(values, np.ones(60))[:DAY] for values in sums(canary))
    return first((failed > 0.15 * total) & (np.arange(DAY) >= 59))


def running_sums(arm):
    return [values.cumsum() + 1e-9 for values in sums(arm)]


def z_test(canary, baseline, metrics):
    """One-sided at 5%, at every evaluation once each arm has 30 verdicts' worth."""
    f1, w1, s1 = running_sums(canary)
    f0, w0, s0 = running_sums(baseline)
    pooled = (f1 + f0) / (w1 + w0)
    sizes = (w1**2 / s1, w0**2 / s0)
    error = np.sqrt(pooled * (1 - pooled) * (1 / sizes[0] + 1 / sizes[1]))
    return first((f1 / w1 - f0 / w0 > 1.645 * error) & (np.minimum(*sizes) >= 30))


def betting(canary, baseline, metrics):
    reached = evidence_worse(canary, baseline).first_reached(metrics / 0.05)
    return DAY if reached is None else reached


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=2000)
runs = parser.parse_args().runs

table = [["Check", "Measured", "Limit"]]
for check in CHECKS:
    unit = check.unit if check.unit == "%" else f" {check.unit}"
    if check.at_most < np.inf:
        limit = f"≤ {check.at_most}{unit}"
    elif check.at_least > 0:
        limit = f"≥ {check.at_least}{unit}"
    else:
        limit = ""
    table.append([check.name, f"{check.run(runs):.{2 if check.unit == 'points' else 1}f}{unit}", limit])
print_table(*table)

methods = {"threshold on a 1 h window": threshold, "z-test at each look": z_test, "tracejury": betting}
chance = np.random.default_rng(0)
alarms = {(name, metrics): [] for name in methods for metrics in (1, 10)}
for _ in range(runs):
    traffic = [rollout(chance, (0.1, 0.1)) for _ in range(10)]
    for (name, metrics), times in alarms.items():
        times.append(min(methods[name](*arms, metrics) for arms in traffic[:metrics]))
table = [["Method", "1 metric", "10 metrics"]]
for name in methods:
    shares = [np.mean(np.array(alarms[name, metrics]) < DAY) for metrics in (1, 10)]
    table.append([name, *(f"{share:.1%}" for share in shares)])
print_table(*table)

plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "axes.spines.top": False, "axes.spines.right": False})
figure, panels = plt.subplots(1, 2, figsize=(9, 3.2), sharey=True, layout="constrained")
hours = np.linspace(0, 24, 97)
for panel, metrics in zip(panels, (1, 10), strict=True):
    for name, colour in zip(methods, ("#9aa0a6", "#d9822b", "#2f5fd0"), strict=True):
        panel.plot(
            hours, [100 * np.mean(np.array(alarms[name, metrics]) < 60 * hour) for hour in hours], colour, label=name
        )
    panel.axhline(5, color="black", linewidth=0.6, linestyle="--", label="5%")
    title = "1 metric" if metrics == 1 else f"{metrics} metrics"
    panel.set(title=title, xlabel="hours of watching", xticks=range(0, 25, 6))
panels[0].set_ylabel("unchanged canaries rolled back, %")
panels[0].legend(frameon=False, loc="center right")
figure.savefig(ROOT / "docs" / "false-rollbacks.svg", metadata={"Date": None})
