"""What a request tells a model's provider to do on the agent's behalf, which would go around the proxy."""

from egressguard.core.decision import Action, Finding, finding
from egressguard.destinations import BadDestination, Url, parse_url
from egressguard.policy import Ruleset
from egressguard.protocols.models.prompt import Fetch, OpenFetch, Prompt
from egressguard.traffic.pipeline import RequestCheck

MAX_FETCHES = 1000
_UNLISTED = Url("https", "unlisted.invalid", 443, "/", "")


def judge_prompt(check: RequestCheck, prompt: Prompt) -> None:
    fetches, ruleset = list(dict.fromkeys(prompt.fetches)), check.ruleset
    if len(fetches) + sum(1 + len(item.domains) for item in prompt.open_fetches) > MAX_FETCHES:
        check.seen.append(
            finding("request_too_large", f"the request names more than {MAX_FETCHES} URLs to fetch", "body")
        )
        return
    findings = [_judge_fetch(check, fetch) for fetch in fetches]
    findings += [_judge_open_fetch(ruleset, tool) for tool in prompt.open_fetches]
    check.seen += [item.masked(check.secrets.scanner.mask) for item in findings if item]
    for tool, name in dict.fromkeys(prompt.provider_calls):
        check.named(tool, name)


def _objection(ruleset: Ruleset, method: str, url: Url) -> Finding | None:
    findings = ruleset.weigh(ruleset.judge_http(method, url).findings)
    strictest = max(findings, key=lambda item: item.action.rank, default=None)
    return strictest if strictest and strictest.action is not Action.ALLOW else None


def _judge_fetch(check: RequestCheck, fetch: Fetch) -> Finding | None:
    told = f"the provider is told to fetch {fetch.what}"
    try:
        url = parse_url(fetch.url, "https")
    except BadDestination as error:
        return finding("provider_fetch", f"{told}, and {error}", "body")
    call = {"tool": f"http.{fetch.method.lower()}", "resource": str(url).partition("?")[0], "host": url.host}
    check.calls.append((call["tool"], check.secrets.label(call["resource"])))
    if (cause := _objection(check.ruleset, fetch.method, url)) is None:
        return None
    return finding("provider_fetch", f"{told} from {url.host}: {cause.message}", "body", action=cause.action, **call)


def _judge_open_fetch(ruleset: Ruleset, tool: OpenFetch) -> Finding | None:
    def is_refused(url: Url) -> bool:
        cause = _objection(ruleset, "GET", url)
        return cause is not None and cause.action >= Action.REVIEW

    def is_outside(domain: str) -> bool:
        try:
            return is_refused(parse_url(domain.replace("*", "any"), "https"))
        except BadDestination:
            return True

    if tool.domains:
        outside = next(filter(is_outside, tool.domains), None)
        reach = None if outside is None else f"from {outside[:200]}, which the policy does not allow"
    else:
        reach = "any URL, and the policy allows only some" if is_refused(_UNLISTED) else None
    message = f"the provider's tool {tool.name[:100]} can fetch {reach}"
    return finding("provider_fetch", message, "body", action=Action.REVIEW) if reach else None
