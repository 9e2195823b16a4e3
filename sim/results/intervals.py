"""Means over replications, with confidence intervals."""

from statistics import fmean, stdev

from sim.results.summary import Summary

CONFIDENCE = 0.95


def combine(summaries: list[Summary]) -> Summary:
    """Each figure's mean, and with several replications, its Student's t interval as `_low` and `_high`."""
    if len(summaries) == 1:
        return summaries[0] | {"replications": 1}
    from scipy.special import stdtrit  # Slow to import, and most runs do without.

    means: Summary = {}
    bounds: Summary = {}
    for name in summaries[0]:
        values = [value for summary in summaries if (value := summary[name]) is not None]
        mean = means[name] = fmean(values) if values else None
        bounds[f"{name}_low"] = bounds[f"{name}_high"] = None
        if mean is not None and len(values) > 1:
            margin = float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2)) * stdev(values) / len(values) ** 0.5
            bounds[f"{name}_low"], bounds[f"{name}_high"] = mean - margin, mean + margin
    return means | {"replications": len(summaries)} | bounds
