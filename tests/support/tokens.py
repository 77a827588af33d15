"""Strings with the shape of each kind of secret, assembled at run time so that none is ever committed."""

import base64
import json
import random
import re
import string

_ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "u": string.ascii_letters + string.digits + "_-",
    "b": string.ascii_letters + string.digits + "+/",
    "h": "0123456789abcdef",
    "d": string.digits,
    "C": string.ascii_uppercase + string.digits,
    "l": string.ascii_lowercase + string.digits,
}
_UUID = "<h8>-<h4>-<h4>-<h4>-<h12>"

# <a36> is 36 random characters of the alphabet a.
TEMPLATES = {
    "putty_private_key": "Private-Lines: 2\n<b64>\n<b64>",
    "aws_access_key_id": "AKIA<C16>",
    "aws_session_token": "IQoJb3Jp" + "Z2luX2Vj<b360>",
    "aws_bedrock_key": "ABSKQmVkcm9ja0FQSUtleS<b110>",
    "google_api_key": "AIzaSy<u32><a1>",
    "google_access_token": "ya29.a0<u160>",
    "google_refresh_token": "1//0g<u98>",
    "google_client_secret": "GOCSPX-<u28>",
    "azure_storage_key": "AccountKey=<b86>==",
    "azure_shared_access_key": "SharedAccessKey=<b43>=",
    "azure_client_secret": "<a3>8Q~<u34>",
    "azure_service_key": "<a52>JQQJ99<a26>",
    "alibaba_access_key_id": "LTAI5t<a18>",
    "tencent_secret_id": "AKID<a32>",
    "yandex_cloud_key": "AQVN<u36>",
    "digitalocean_token": "dop_v1_<h64>",
    "cloudflare_origin_ca_key": "v1.0-<h24>-<h146>",
    "heroku_token": "HRKU-AA<u58>",
    "fly_token": "fm2_<b200>",
    "netlify_token": "nfp_<a36>",
    "vercel_token": "vcp_<a56>",
    "render_key": "rnd_<a28>",
    "tailscale_key": "tskey-auth-<a12>CNTRL-<a33>",
    "openshift_token": "sha256~<u43>",
    "github_token": "ghp_<a36>",
    "github_fine_grained_token": "github_pat_11<a20>_<a59>",
    "gitlab_token": "glpat-<u20>",
    "gitlab_service_token": "glrt-<u20>",
    "bitbucket_app_password": "ATBB<a32>",
    "atlassian_token": "ATATT3xFfGF0<u171>=<C8>",
    "sourcegraph_token": "sgp_<h16>_<h40>",
    "circleci_token": "CCIPAT_<a22>_<h40>",
    "buildkite_token": "bkua_<h40>",
    "sonar_token": "squ_<h40>",
    "npm_token": "npm_<a36>",
    "pypi_token": "pypi-AgEI<u150>",
    "rubygems_key": "rubygems_<h48>",
    "nuget_key": "oy2<l43>",
    "clojars_token": "CLOJARS_<h60>",
    "docker_token": "dckr_pat_<u27>",
    "artifactory_token": "AKCp<a69>",
    "terraform_token": "<a14>.atlasv1.<a67>",
    "vault_token": "hvs.CAES<u91>",
    "pulumi_token": "pul-<h40>",
    "doppler_token": "dp.st.dev.<a43>",
    "onepassword_service_token": "ops_eyJ<a400>",
    "anthropic_key": "sk-ant-api03-<u93>AA",
    "openai_key": "sk-proj-<u74>T3BlbkFJ<u74>",
    "openrouter_key": "sk-or-v1-<h64>",
    "model_api_key": "sk-<a48>",
    "huggingface_token": "hf_<a34>",
    "groq_key": "gsk_<a52>",
    "xai_key": "xai-<a80>",
    "perplexity_key": "pplx-<a48>",
    "replicate_token": "r8_<a37>",
    "nvidia_key": "nvapi-<u64>",
    "cerebras_key": "csk-<l48>",
    "langsmith_key": "lsv2_pt_<h32>_<h10>",
    "pinecone_key": "pcsk_<a6>_<a63>",
    "tavily_key": "tvly-dev-<a32>",
    "stripe_key": "sk_live_51<a97>",
    "stripe_webhook_secret": "whsec_<a32>",
    "square_token": "sq0atp-<u22>",
    "braintree_token": "access_token$production$<l16>$<h32>",
    "flutterwave_key": "FLWSECK-<h32>",
    "shopify_token": "shpat_<h32>",
    "shippo_token": "shippo_live_<h40>",
    "slack_token": "xoxb-<d12>-<d13>-<a24>",
    "slack_app_token": "xapp-1-A<C10>-<d13>-<h64>",
    "slack_webhook": "hooks.slack.com/services/T<C10>/B<C10>/<a24>",
    "discord_webhook": "discord.com/api/webhooks/<d19>/<u68>",
    "telegram_bot_token": "<d10>:AA<u33>",
    "sendgrid_key": "SG.<u22>.<u43>",
    "mailchimp_key": "<h32>-us14",
    "brevo_key": "xkeysib-<h64>-<a16>",
    "databricks_token": "dapi<h32>",
    "planetscale_token": "pscale_tkn_<u43>",
    "supabase_key": "sbp_<h40>",
    "grafana_service_token": "glsa_<a32>_<h8>",
    "grafana_cloud_token": "glc_eyJ<b121>",
    "sentry_token": "sntryu_<h64>",
    "newrelic_key": "NRAK-<C27>",
    "dynatrace_token": "dt0c01.<C24>.<C64>",
    "posthog_personal_key": "phx_<a47>",
    "notion_token": "ntn_<d11><a35>",
    "linear_key": "lin_api_<a40>",
    "figma_token": "figd_<u40>",
    "postman_key": "PMAK-<h24>-<h34>",
    "hubspot_token": f"pat-na1-{_UUID}",
    "mapbox_secret_token": "sk.eyJ1<u70>.<u22>",
    "scalingo_token": "tk-us-<u48>",
    "settlemint_token": "sm_pat_<a16>",
    "gitlab_session": "_gitlab_session=<h32>",
    "harness_token": "pat.<u22>.<h24>.<a20>",
    "octopus_key": "API-<C29>7",
    "onepassword_secret_key": "A3-<C6>-<C6>-<C5>-<C5>-<C5>-<C5>",
    "infracost_key": "ico-<a32>",
    "prefect_key": "pnu_<a36>",
    "authress_key": "sc_<a16>.<a4>.acc-<l12>.<a64>",
    "langfuse_key": f"sk-lf-{_UUID}",
    "elevenlabs_key": "sk_<h48>",
    "easypost_key": "EZAK<a54>",
    "duffel_token": "duffel_live_<u43>",
    "teams_webhook": f"acme.webhook.office.com/webhookb2/{_UUID}@{_UUID}/IncomingWebhook/<h32>/{_UUID}",
    "twilio_api_key": "SK<h32>",
    "facebook_token": "EAAM<a180>",
    "grafana_api_key": "eyJrIjoi<a90>",
    "clickhouse_key": "4b1d<a38>",
    "maxmind_key": "<a6>_<a29>_mmk",
    "airtable_token": "pat<a14>.<h64>",
    "adobe_client_secret": "p8e-<a32>",
    "frameio_token": "fio-u-<u64>",
    "readme_key": "rdme_<l70>",
    "typeform_token": "tfp_<a44>_<a14>",
    "intra42_secret": "s-s4t2ud-<h64>",
    # These are known by what surrounds them, so the fake includes it.
    "aws_secret_access_key": "aws_secret_access_key = <a1><b39>",
    "cloudflare_token": "CLOUDFLARE_API_TOKEN=<u40>",
    "datadog_key": "DD_API_KEY=<h32>",
    "twilio_auth_token": "TWILIO_AUTH_TOKEN=<h32>",
    "mailgun_key": "MAILGUN_API_KEY=key-<h32>",
    "discord_bot_token": "DISCORD_TOKEN=M<a25>.<u6>.<u38>",
    "mistral_key": "MISTRAL_API_KEY=<a32>",
    "cohere_key": "COHERE_API_KEY=<a40>",
    "connection_string": "postgres://app:<a18>7k@db.internal:5432/orders",
    "url_password": "https://deploy:<a18>7k@git.corp.internal/app.git",
    "credential_assignment": "DATABASE_PASSWORD=<a18>7k",
}


def fill(template, seed=0):
    rng = random.Random(f"{template} {seed}")
    return re.sub(r"<(\w)(\d+)>", lambda slot: "".join(rng.choices(_ALPHABETS[slot[1]], k=int(slot[2]))), template)


def _jwt(seed):
    parts = [{"alg": "RS256", "typ": "JWT"}, {"sub": fill("<h12>", seed), "exp": 1900000000}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts]
    return ".".join([*encoded, fill("<u86>", seed)])


def _private_key(seed):
    label = "PRIVATE " + "KEY"
    return fill(f"-----BEGIN {label}-----\nMIIE<b60>\n" + "<b64>\n" * 6 + f"<b22>==\n-----END {label}-----", seed)


def _age_key(seed):
    alphabet, prefix = "qpzry9x8gf2tvdw0s3jn54khce6mua7l", "age-secret-key-"
    digits = random.Random(seed).choices(range(32), k=52)
    state = 1
    for value in [*(ord(c) >> 5 for c in prefix), 0, *(ord(c) & 31 for c in prefix), *digits, *[0] * 6]:
        top, state = state >> 25, (state & 0x1FFFFFF) << 5 ^ value
        for bit, term in enumerate((0x3B6A57B2, 0x26508E6D, 0x1EA119FA, 0x3D4233DD, 0x2A1462B3)):
            state ^= term if top >> bit & 1 else 0
    digits += [(state ^ 1) >> shift & 31 for shift in range(25, -1, -5)]
    return f"{prefix}1{''.join(alphabet[digit] for digit in digits)}".upper()


_BUILT = {"jwt": _jwt, "private_key": _private_key, "age_secret_key": _age_key}
FAKED_KINDS = sorted([*TEMPLATES, *_BUILT])


def fake(kind, seed=0):
    return _BUILT[kind](seed) if kind in _BUILT else fill(TEMPLATES[kind], seed)
