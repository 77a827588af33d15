"""A refusal, as each provider's own SDK shows it."""

import anthropic
import openai
import pytest
from google import genai

from tests.support.tokens import fake

PROMPT = f"Use {fake('github_token')}"
MESSAGES = [{"role": "user", "content": PROMPT}]


def ask_openai(proxy, url):
    http = openai.DefaultHttpxClient(proxy=proxy.url, verify=proxy.trust(), trust_env=False)
    with pytest.raises(openai.PermissionDeniedError) as raised:
        openai.OpenAI(api_key="none", base_url=f"{url}v1", http_client=http).responses.create(model="m", input=PROMPT)
    assert raised.value.code == "secret_in_egress"
    return raised.value.body["message"]


def ask_anthropic(proxy, url):
    http = anthropic.DefaultHttpxClient(proxy=proxy.url, verify=proxy.trust(), trust_env=False)
    with pytest.raises(anthropic.PermissionDeniedError) as raised:
        client = anthropic.Anthropic(api_key="none", base_url=url, http_client=http)
        client.messages.create(model="m", max_tokens=1, messages=MESSAGES)
    return raised.value.body["error"]["message"]


def ask_gemini(proxy, url):
    with proxy.client() as http, pytest.raises(genai.errors.ClientError) as raised:
        client = genai.Client(api_key="none", http_options={"base_url": url, "httpx_client": http})
        client.models.generate_content(model="m", contents=PROMPT)
    assert raised.value.status == "PERMISSION_DENIED"
    return raised.value.message


@pytest.mark.parametrize("ask", [ask_openai, ask_anthropic, ask_gemini])
def test_the_sdk_shows_the_rule_and_the_reason(proxy, origin, ask):
    url = origin.url(f"/{fake('github_token')}/")  # in a prompt it would be redacted
    assert ask(proxy, url).startswith("egressguard secret_in_egress: a secret of the kind github_token")


def test_elsewhere_the_error_is_text(proxy, origin):
    with proxy.client(headers={"Accept": "application/json"}) as client:
        assert client.post(origin.url(), content=PROMPT).json()["error"].startswith("egressguard secret_in_egress")
