"""Puts generated classes of traffic side by side. They share the clock and the tenants, but no content."""

import numpy as np

from sim.errors import InputError
from sim.workload.layout import Layout
from sim.workload.traffic import NONE, Labels, Traffic
from sim.workload.tree import Ints, PrefixTree


def join(classes: list[Traffic]) -> Traffic:
    if len(classes) == 1:
        return classes[0]
    first_request = _firsts([len(each) for each in classes])
    first_strand = _firsts([len(each.tree.parent) for each in classes])
    for each, first in zip(classes, first_request, strict=True):
        for change in (change for changes in each.changes for change in changes):
            change.first_request += first

    def columns(name: str) -> Ints:
        return np.concatenate([getattr(each, name) for each in classes])

    def labels(name: str) -> Labels:
        return _labels([getattr(each, name) for each in classes])

    changes = [changes for each in classes for changes in each.changes]
    if len((traffic_class := labels("traffic_class")).names) < len(changes):
        raise InputError("Setting workload.mix: a member has the name of the workload itself. Give it another.")
    windows_s = [each.window_s for each in classes if each.window_s is not None]
    return Traffic(
        tree=PrefixTree(
            parent=_moved([np.array(each.tree.parent) for each in classes], first_strand).tolist(),
            start=[start for each in classes for start in each.tree.start],
        ),
        strand=_moved([each.strand for each in classes], first_strand),
        input_tokens=columns("input_tokens"),
        output_tokens=columns("output_tokens"),
        after=_moved([each.after for each in classes], first_request),
        delay_s=np.concatenate([each.delay_s for each in classes]),
        session=labels("session"),
        tenant=labels("tenant"),
        workspace=labels("workspace"),
        traffic_class=traffic_class,
        edited_part=labels("edited_part"),
        edited_tokens=columns("edited_tokens"),
        layout=_layouts([each.layout for each in classes if each.layout is not None]),
        changes=changes,
        strand_part=columns("strand_part"),
        window_s=max(windows_s) if len(windows_s) == len(classes) else None,
        origin=str,
    )


def _firsts(sizes: list[int]) -> list[int]:
    return [sum(sizes[:index]) for index in range(len(sizes))]


def _moved(indices: list[Ints], offsets: list[int]) -> Ints:
    return np.concatenate([np.where(i == NONE, NONE, i + offset) for i, offset in zip(indices, offsets, strict=True)])


def _labels(parts: list[Labels]) -> Labels:
    merged = Labels.of(name for labels in parts for name in labels.names)
    firsts = _firsts([len(labels.names) for labels in parts])
    return Labels(np.append(merged.codes, NONE)[_moved([labels.codes for labels in parts], firsts)], merged.names)


def _layouts(layouts: list[Layout]) -> Layout:
    slices = max(len(layout.first) for layout in layouts)
    firsts = _firsts([len(layout.tokens) for layout in layouts])
    parts = _labels([Labels(layout.parts, layout.part_names) for layout in layouts])

    def side_by_side(matrices: list[Ints]) -> Ints:
        return np.hstack([np.pad(matrix, ((0, slices - len(matrix)), (0, 0))) for matrix in matrices])

    return Layout(
        tokens=np.concatenate([layout.tokens for layout in layouts]),
        kinds=np.concatenate([layout.kinds for layout in layouts]),
        parts=parts.codes.astype(np.int32),
        part_names=list(parts.names),
        first=side_by_side([layout.first + first for layout, first in zip(layouts, firsts, strict=True)]),
        count=side_by_side([layout.count for layout in layouts]),
    )
