"""Shows a request to a reviewer, and keeps the answer with its call."""

from egressguard.core.decision import Action, Decision
from egressguard.gate.calls import Call
from egressguard.gate.recorder import fields_of
from egressguard.gate.reviews import Reviews
from egressguard.gate.scanning import Scans
from egressguard.traffic.evidence import content_digest, evidence


async def ask_a_person(reviews: Reviews, scans: Scans, call: Call, body: bytes, verdict: Decision) -> None:
    """The answer, if one comes in time, changes the call's verdict."""
    check, has_secret = call.check, any(item.fingerprint for item in verdict.findings)
    request, secrets = check.request, check.secrets

    def show() -> dict[str, str]:
        content = content_digest(request, body, secrets, has_secret=has_secret)
        return {"evidence": evidence(request, body, check.resource, secrets), "content": content}

    shown = await scans.run(call, len(body), show)
    shown |= {"tool": fields_of(call)["tool"], "resource": check.resource}
    approval = await reviews.request(call, verdict, destination=f"{check.host}:{request.url.port}", **shown)
    call.approval = approval.id
    approval = await reviews.wait(call, approval)
    call.approval = approval.id
    call.is_denied = approval.state == "denied"
    if approval.state == "approved":
        call.approved |= {item for item in verdict.findings if item.action is Action.REVIEW}
