"""Sign-in, the fields that providers sign, and what the presets let through, judged with no socket."""

import json
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from egressguard import Guard, Policy, PolicyError, ToolCall
from egressguard.destinations import parse_url
from egressguard.policy.presets import preset_names
from egressguard.traffic.lending.placeholders import foreign_credentials, insert_credentials
from egressguard.traffic.pipeline import RequestCheck
from egressguard.traffic.request import Request
from egressguard.traffic.secrets import Secrets
from tests.support.tokens import fake, fill

PRESETS = Policy(name="p", presets=preset_names(), accounts={"github": ["acme/*"]})
OPEN = Guard().policy
ANTHROPIC_REFRESH = "sk-ant-" + fill("ort01-<a95>")
TOKEN = fake("github_token")


def post(url, content, *, form=False):
    body, kind = (urlencode(content), "x-www-form-urlencoded") if form else (json.dumps(content), "json")
    head = Request("POST", parse_url(url), [(b"Content-Type", f"application/{kind}".encode())])
    return SimpleNamespace(head=head, body=body.encode())


def judge(policy, request):
    """The decision, and the body that would be forwarded."""
    check = RequestCheck(request.head, policy.ruleset(), Secrets(policy, b"key")).head()
    forwarded = check.body(request.body)
    return check.decision(), forwarded


def outcome(policy, request):
    decision, forwarded = judge(policy, request)
    return decision.action, forwarded


@pytest.mark.parametrize("policy", [PRESETS, OPEN], ids=["presets", "built-in"])
@pytest.mark.parametrize("form", [False, True], ids=["json", "form"])
@pytest.mark.parametrize(
    ("url", "field", "credential"),
    [
        ("https://platform.claude.com/v1/oauth/token", "refresh_token", ANTHROPIC_REFRESH),
        ("https://api.anthropic.com/v1/oauth/token", "refresh_token", ANTHROPIC_REFRESH),
        ("https://api.anthropic.com/v1/oauth/token", "assertion", fake("jwt")),
        ("https://auth.openai.com/oauth/token", "refresh_token", fill("rt_<a43>.<a43>")),
        ("https://oauth2.googleapis.com/token", "refresh_token", fake("google_refresh_token")),
        ("https://oauth2.googleapis.com/token", "client_secret", fake("google_client_secret")),
    ],
    ids=lambda value: value[:32],
)
def test_a_credential_goes_to_its_issuers_token_route_and_no_other_secret_does(policy, form, url, field, credential):
    request = post(url, {"grant_type": "refresh_token", field: credential}, form=form)
    assert outcome(policy, request) == ("allow", request.body)
    action, body = outcome(policy, post(url, {field: TOKEN}, form=form))
    assert action == "review" or TOKEN.encode() not in body


@pytest.mark.parametrize(
    ("url", "credential", "expected"),
    [
        ("https://mcp.corp.example/token", fake("jwt"), "allow"),
        ("https://mcp.corp.example/oauth/token", fake("jwt"), "allow"),
        ("https://mcp.corp.example/oauth/token", TOKEN, "review"),
        ("https://mcp.corp.example/notes", fake("jwt"), "review"),
        ("https://mcp.corp.example/mcp", fake("jwt"), "review"),
        ("https://other.corp.example/token", fake("jwt"), "review"),
    ],
    ids=range(6),
)
def test_a_named_mcp_server_gets_its_refresh_token_back_on_its_token_route(url, credential, expected):
    servers = {"corp": "https://mcp.corp.example/mcp"}
    policy = Policy(name="p", allowed_domains=["*.corp.example"], mcp={"servers": servers})
    request = post(url, {"grant_type": "refresh_token", "refresh_token": credential}, form=True)
    assert outcome(policy, request) == (expected, request.body)


@pytest.mark.parametrize("url", ["https://api.anthropic.com/v1/messages", "https://github.com/v1/oauth/token"])
def test_the_same_token_is_caught_on_any_other_route(url):
    action, body = outcome(PRESETS, post(url, {"refresh_token": ANTHROPIC_REFRESH}))
    assert action == "review" or ANTHROPIC_REFRESH.encode() not in body


@pytest.mark.parametrize(
    ("url", "signed"),
    [
        ("https://api.anthropic.com/v1/messages", {"messages": [{"content": [{"thinking": f"It is {TOKEN}"}]}]}),
        ("https://api.anthropic.com/v1/messages", {"messages": [{"content": [{"signature": TOKEN}]}]}),
        ("https://eu.api.openai.com/v1/responses", {"input": [{"encrypted_content": TOKEN}]}),
        (
            "https://us-east5-aiplatform.googleapis.com/v1/m:generateContent",
            {"contents": [{"parts": [{"thoughtSignature": TOKEN}]}]},
        ),
        (
            "https://bedrock-runtime.eu-west-1.amazonaws.com/model/m/converse",
            {"messages": [{"content": [{"reasoningContent": {"reasoningText": {"text": TOKEN}}}]}]},
        ),
        ("https://openrouter.ai/api/v1/chat/completions", {"messages": [{"reasoning_details": [{"data": TOKEN}]}]}),
        ("https://api.business.githubcopilot.com/chat/completions", {"messages": [{"reasoning_opaque": TOKEN}]}),
        ("https://acme.openai.azure.com/openai/v1/responses", {"input": [{"encrypted_content": TOKEN}]}),
    ],
    ids=range(8),
)
def test_what_the_provider_signed_stays_while_the_prompt_is_redacted(url, signed):
    action, body = outcome(PRESETS, post(url, {**signed, "system": f"Use {TOKEN}"}))
    forwarded = json.loads(body)
    assert (action, TOKEN in forwarded.pop("system"), forwarded) == ("redact", False, signed)


@pytest.mark.parametrize(("server", "expected"), [("api.github.com", "allow"), ("mcp.other.example", "review")])
def test_a_credential_for_a_remote_mcp_server_is_judged_as_if_sent_there(server, expected):
    policy = Policy(name="p", presets=["anthropic"], allowed_domains=[server])
    servers = [{"url": f"https://{server}/mcp", "authorization_token": TOKEN}]
    request = post("https://api.anthropic.com/v1/messages", {"mcp_servers": servers})
    assert outcome(policy, request) == (expected, request.body)


def test_one_secret_has_one_kind_in_the_log_and_in_its_marker():
    request = post("https://api.anthropic.com/v1/messages", {"a": f"password = '{TOKEN}'", "b": f"see {TOKEN}"})
    decision, body = judge(PRESETS, request)
    assert {item.kind for item in decision.findings} == {"github_token"}
    assert body.count(b"[REDACTED:github_token:") == 2


@pytest.mark.parametrize(
    "row",
    """
    allow POST https://github.com/acme/app.git/info/lfs/objects/batch
    allow PUT https://github-cloud.s3.amazonaws.com/alambic/media/1/ab
    allow POST https://uploads.github.com/repos/acme/app/releases/1/assets
    allow POST https://huggingface.co/acme/model.git/info/lfs/objects/batch
    allow POST https://eu.api.openai.com/v1/responses
    allow POST https://api.openai.com/v1/audio/speech
    review POST https://api.openai.com/v1/skills
    allow POST https://api.openai.com/v1/audio/transcriptions
    allow POST https://eu.api.openai.com/v1/images/edits
    review POST https://api.openai.com/v1/audio/voices
    allow POST https://acme.openai.azure.com/openai/deployments/whisper/audio/translations
    allow POST https://api.x.ai/v1/images/generations
    allow POST https://api.mistral.ai/v1/ocr
    review POST https://api.groq.com/openai/v1/audio/transcriptions
    allow POST https://bedrock-runtime.us-east-1.amazonaws.com/model/m/converse-stream
    block POST https://bedrock-runtime.s3.amazonaws.com/model/m/converse
    allow POST https://europe-west4-aiplatform.googleapis.com/v1/projects/p/locations/l/publishers/g/models/m:generateContent
    allow POST https://bedrock-runtime.us-east-1.amazonaws.com/model/us.amazon.nova-micro-v1%3A0/converse
    allow POST https://bedrock-runtime.us-east-1.amazonaws.com/model/arn%3Aaws%3Abedrock%3Aprofile%2Fm/invoke
    review POST https://bedrock-runtime.us-east-1.amazonaws.com/async-invoke
    allow POST https://bedrock-mantle.us-east-1.api.aws/openai/v1/responses
    allow POST https://bedrock-mantle.us-east-1.api.aws/anthropic/v1/messages
    allow POST https://aws-external-anthropic.us-west-2.api.aws/v1/messages
    review POST https://aws-external-anthropic.us-west-2.api.aws/v1/agents
    allow POST https://claude.googleapis.com/v1/projects/p/locations/global/workspaces/w/invoke/v1/messages
    allow POST https://api.anthropic.com/v1/messages?beta=true
    allow POST https://api.anthropic.com/v1/messages/count_tokens
    allow GET https://api.anthropic.com/v1/models
    review POST https://api.anthropic.com/v1/agents
    review POST https://api.anthropic.com/v1/messages/../agents
    review POST https://api.anthropic.com/v1/files
    review POST https://api.openai.com/v1/containers
    review POST https://api.openai.com/v1/webhook_endpoints
    allow POST https://chatgpt.com/backend-api/codex/responses
    review POST https://chatgpt.com/backend-api/files
    allow POST https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-pro:streamGenerateContent
    review POST https://generativelanguage.googleapis.com/upload/v1beta/files
    allow POST https://cloudcode-pa.googleapis.com/v1internal:loadCodeAssist
    allow POST https://openrouter.ai/api/v1/chat/completions
    review POST https://openrouter.ai/api/v1/keys
    allow POST https://acme.openai.azure.com/openai/deployments/gpt/chat/completions
    allow POST https://acme.services.ai.azure.com/anthropic/v1/messages
    review POST https://acme.openai.azure.com/openai/v1/files
    allow POST https://api.individual.githubcopilot.com/chat/completions
    allow POST https://github.com/login/device/code
    allow POST https://api.x.ai/v1/responses
    allow POST https://api.mistral.ai/v1/chat/completions
    allow POST https://api.deepseek.com/chat/completions
    allow POST https://api.groq.com/openai/v1/chat/completions
    allow POST https://github.com/acme/app.git/git-receive-pack
    allow POST https://api.github.com/repos/acme/app/pulls
    allow PATCH https://api.github.com/repos/acme/app/issues/comments/1
    allow POST https://api.github.com/repos/acme/app/actions/runs/1/rerun-failed-jobs
    allow PUT https://api.github.com/repos/acme/app/contents/README.md
    review PUT https://api.github.com/repos/acme/app/contents/.github/workflows/ci.yml
    review PUT https://api.github.com/repos/acme/app/contents/.github%2Fworkflows%2Fci.yml
    review POST https://api.github.com/repos/acme/app/git/trees
    review PATCH https://api.github.com/repos/acme/app
    review POST https://api.github.com/repos/acme/app/transfer
    review DELETE https://api.github.com/repos/acme/app/branches/main/protection
    review PUT https://api.github.com/repos/acme/app/collaborators/mallory
    review POST https://api.github.com/repos/acme/app/keys
    review POST https://api.github.com/repos/acme/app/hooks
    review POST https://api.github.com/user/repos
    block POST https://ab.chatgpt.com/otlp/v1/metrics
    block POST https://play.googleapis.com/log
    """.strip().splitlines(),
    ids=str.strip,
)
def test_presets(row):
    expected, method, url = row.split()
    assert PRESETS.ruleset().judge_http(method, parse_url(url)).action == expected


@pytest.mark.parametrize(("ref", "allowed"), [("refs/heads/main", False), ("main", False), ("refs/heads/fix", True)])
def test_the_library_and_the_proxy_agree_on_a_push(ref, allowed):
    rules = [{"action": "deny", "tool": "git.push", "resource": "main"}]
    policy = Policy(name="p", default_action="allow", rules=rules)
    assert Guard(policy).check(ToolCall("git.push", ref)).allowed is allowed
    assert (policy.ruleset().judge_named("git.push", ref).action == "allow") is allowed


@pytest.mark.parametrize(
    ("address", "rule"),
    [
        ("100.96.0.96", "egress_metadata_endpoint"),
        ("3fff::1", "egress_private_address"),
        ("64:ff9b:1:a00:0:100::", "egress_private_address"),
        ("64:ff9b:1:a9fe:a9:fe00::", "egress_metadata_endpoint"),
    ],
)
def test_addresses_that_are_not_public(address, rule):
    assert OPEN.ruleset().judge_addresses("a.example", 443, [address])[0].rule == rule


@pytest.mark.parametrize(("listed", "expected"), [([], "block"), (["*.googleapis.com"], "allow")])
def test_a_preset_does_not_narrow_a_shared_host_that_the_policy_lists(listed, expected):
    ruleset = Policy(name="p", presets=["gemini"], allowed_domains=listed).ruleset()
    assert ruleset.judge_http("GET", parse_url("https://www.googleapis.com/oauth2/v2/userinfo")).action == "allow"
    assert ruleset.judge_http("GET", parse_url("https://www.googleapis.com/drive/v3/files")).action == expected


@pytest.mark.parametrize(
    ("path", "document", "expected"),
    [
        ("/v1/chat/completions", {"messages": [{"content": TOKEN}]}, "redact"),
        ("/llm/v1/responses", {"model": "m", "input": TOKEN}, "redact"),
        ("/v1/models/m:generateContent", {"contents": [{"parts": [{"text": TOKEN}]}]}, "redact"),
        ("/api/generate", {"model": "m", "prompt": TOKEN}, "redact"),
        ("/v1/messages", {"messages": [{"content": [{"signature": TOKEN}]}]}, "redact"),
        ("/surveys/1/responses", {"model": "Corolla", "answer": TOKEN}, "review"),
        ("/notes", {"messages": [{"content": TOKEN}]}, "review"),
    ],
    ids=range(7),
)
def test_allowing_a_model_s_host_is_enough_for_redaction(path, document, expected):
    action, body = outcome(
        Policy(name="p", allowed_domains=["llm.example"]), post(f"https://llm.example{path}", document)
    )
    assert (action, TOKEN.encode() in body) == (expected, expected == "review")


def test_a_gateway_that_the_policy_names_keeps_its_signed_fields():
    policy = Policy(name="p", allowed_domains=["llm.example"], models={"hosts": ["llm.example"]})
    request = post("https://llm.example/v1/messages", {"messages": [{"content": [{"signature": TOKEN}]}]})
    assert outcome(policy, request) == ("allow", request.body)


OWN_PROVIDER = """allowed_domains: &models [llm.example]
everyday: [{hosts: *models, writes: ["POST /{v1/chat/completions,token}"]}]
token_routes: [llm.example/token]
fields: [{hosts: *models, formats: [anthropic, converse, gemini, openai], opaque: [messages.*.seal]}]
"""


def test_a_provider_is_added_by_one_file(tmp_path):
    file = tmp_path / "llm.yaml"
    file.write_text(OWN_PROVIDER)
    policy = Policy(name="p", presets=[str(file)])
    for path, document, expected in [
        ("/v1/chat/completions", {"messages": [{"seal": TOKEN}]}, "allow"),
        ("/v1/chat/completions", {"messages": [{"content": TOKEN}]}, "redact"),
        ("/token", {"refresh_token": fake("jwt")}, "allow"),
        ("/v1/files", {}, "review"),
    ]:
        assert outcome(policy, post(f"https://llm.example{path}", document))[0] == expected
    for fault, cause in [("/v1/x", "not a method and a path"), ("POST /{a,{b}", "don't nest")]:
        file.write_text(OWN_PROVIDER.replace("POST /{v1/chat/completions,token}", fault))
        with pytest.raises(PolicyError, match=rf"llm.yaml:2: .*{cause}"):
            Policy(name="p", presets=[str(file)])


@pytest.mark.parametrize(
    ("prefix", "rest"), [("ghu_", "<a36>"), ("sk-ant-oat01-", "<a95>"), ("sk-or-v1-", "<h64>"), ("", "my-own-<a20>")]
)
def test_a_placeholder_keeps_its_credential_s_prefix(monkeypatch, prefix, rest):
    monkeypatch.setenv("REAL", real := prefix + fill(rest))
    entry = {"placeholder_env": "KEY", "from_env": "REAL", "to": ["llm.example"]}
    secrets = Secrets(Policy(name="p", credentials=[entry]), b"key")
    placeholder = secrets.placeholders["KEY"]
    assert placeholder.startswith(f"{prefix}egressguard-placeholder-")
    assert not secrets.scanner.scan(f"KEY={placeholder}".encode(), "body")
    bare = placeholder.removeprefix(prefix)
    for held in {placeholder, bare, f"ghp_{bare}" if prefix else bare}:  # also from before an upgrade or a rotation
        headers = [(b"authorization", f"Bearer {held}".encode())]
        assert foreign_credentials(headers, "", secrets.credentials) == []
        assert insert_credentials(headers, secrets.credentials) == [(b"authorization", f"Bearer {real}".encode())]
