"""Puts a refusal on record, in the form that its client is then told."""

from typing import Any

from egressguard.core.decision import Decision
from egressguard.gate.calls import Refusal
from egressguard.gate.recorder import Recorder
from egressguard.traffic.pipeline import RequestCheck


def recorded_refusal(
    recorder: Recorder,
    decision: Decision,
    fields: dict[str, Any],
    judging: RequestCheck | None,
    scan_seconds: float = 0,
) -> Refusal:
    decision = recorder.decision(decision, fields, scan_seconds)
    if recorder.viewer and judging:
        recorder.viewer(fields, decision, judging, None)
    return as_refusal(decision, fields, judging)


def as_refusal(decision: Decision, fields: dict[str, Any], judging: RequestCheck | None) -> Refusal:
    what = f"{fields['tool'].removeprefix('http.').upper()} {fields['resource'].partition('?')[0]}" if judging else ""
    return Refusal(decision, judging.request if judging else None, what)
