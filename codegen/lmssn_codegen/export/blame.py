"""How much of an export's error each of the user's settings causes, and whether that is too much."""

import logging

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.export.options import ExportOptions
from lmssn_codegen.export.precision import tolerance_of
from lmssn_codegen.export.reference import Reference, rounded
from lmssn_codegen.ir.program import Port, Program

log = logging.getLogger("lmssn")

# An ECU's signals are seldom as fine as the arithmetic, so settings may cost this share of the standard deviation.
SETTINGS_TOLERANCE = 0.05
_LARGEST_CUT = 0.2  # the share of an output's trained range that its limits may take away


def blame(
    step: Program, reference: Reference, options: ExportOptions, error: Array, *, by_signal_list: Array | None = None
) -> str | None:
    """Name the settings that take the `error` past the tolerance. Returns the failure if they cost too much.

    `by_signal_list` is the error without that of the output limits, where the ECU's variables are in the path.
    """
    tolerance = tolerance_of(options)
    accepted = max(tolerance, SETTINGS_TOLERANCE)
    listed = by_signal_list is not None
    of_formats = _errors_of_lsbs(step, reference, options, listed) if error.max() > tolerance else {}
    if by_signal_list is not None and not of_formats:
        of_formats["the types and LSBs of --signals"] = by_signal_list
    of_limits = reference.error_of(reference.with_limits(options.output_range).outputs, reference.status)
    failures = []
    for i, port in enumerate(step.outputs):
        causes = {setting: errors[i] for setting, errors in of_formats.items()}
        too_coarse = min(error[i], np.linalg.norm(list(causes.values()))) > accepted
        finding = f"{port.name} differs from the trained model by {error[i]:.2%} of its standard deviation"
        if limits := options.output_range.get(port.name):
            setting = _limit_setting(port, limits, listed)
            causes[setting] = of_limits[i]
            cut = _share_cut_off(port, *limits)
            waived = tolerance > SETTINGS_TOLERANCE and of_limits[i] <= tolerance
            if cut > _LARGEST_CUT and not waived:
                trained = f"{port.trained[0]:g} to {port.trained[1]:g}"
                failures.append(f"{setting} cuts off {cut:.0%} of the trained range, {trained}, and {finding}")
                continue
        ranked = sorted(causes, key=causes.__getitem__, reverse=True)
        culprits = ", ".join(f"{each} ({causes[each]:.2%})" for each in ranked if causes[each] > error[i] / 8)
        if too_coarse:
            failures.append(f"{finding}, owing to {culprits}")
        elif culprits and error[i] > tolerance:
            log.warning("%s, owing to %s", finding, culprits)
    if not failures:
        return None
    needed = max(1.01 * error.max(), 2 * SETTINGS_TOLERANCE)
    return f"{'; '.join(failures)}. Change that, or accept it with --tolerance {np.ceil(needed * 100) / 100:g}"


def _errors_of_lsbs(step: Program, reference: Reference, options: ExportOptions, listed: bool) -> dict[str, Array]:
    """Of the trained model, with one fixed LSB at a time."""
    errors = {}
    for port in (*step.inputs, *step.outputs):
        if port.name not in options.lsb:
            continue
        changed = reference.with_rounded([port])
        outputs = np.where([each == port for each in step.outputs], rounded(changed.outputs, port), changed.outputs)
        setting = f"the LSB of {port.name} in --signals" if listed else f"--lsb {port.name}={port.lsb:g}"
        errors[setting] = reference.error_of(outputs, changed.status)
    return errors


def _limit_setting(port: Port, limits: tuple[float | None, float | None], listed: bool) -> str:
    low, high = ("" if end is None else f"{end:g}" for end in limits)
    if listed:
        return f"the range {low}:{high} that --signals and --output-range leave {port.name}"
    return f"--output-range {port.name}={low}:{high}"


def _share_cut_off(port: Port, low: float | None, high: float | None) -> float:
    left = np.clip(port.trained, -np.inf if low is None else low, high)
    return float(1 - np.ptp(left) / np.ptp(port.trained)) if np.ptp(port.trained) else 0.0
