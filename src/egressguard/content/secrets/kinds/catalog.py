"""The formats of providers' secrets."""
# ruff: noqa: E501

from collections.abc import Callable
from typing import NamedTuple

from egressguard.content.secrets.kinds import checks
from egressguard.content.secrets.kinds.listings import LINE_BREAK, LINE_LABEL
from egressguard.core.decision import Severity


class Prefixed(NamedTuple):
    """A secret that announces itself."""

    id: str
    prefix: str  # a regex with no repeats, which Hyperscan looks for
    rest: str  # a regex for what follows
    homes: str = ""
    check: Callable[[bytes], bool] | None = None
    lead: str = ""  # a regex for a part that comes before the prefix
    severity: Severity = Severity.HIGH
    proof: Callable[[bytes], bool] | None = None  # a checksum: a token that has it is a secret wherever it stands
    # Plain text that the prefix begins with, looked for in its place. Past 250 literals Hyperscan takes half as long
    # again, and it counts each choice in a prefix.
    stem: str = ""


class Named(NamedTuple):
    """A secret with no mark of its own, known by the name that it is assigned to."""

    id: str
    name: str  # a regex, searched in the lower-case name without its separators
    value: str
    homes: str = ""


A = "[A-Za-z0-9]"
U = "[A-Za-z0-9_-]"
B = "[A-Za-z0-9+/]"
H = "[0-9a-f]"
UUID = f"{H}{{8}}(?:-{H}{{4}}){{3}}-{H}{{12}}"
JWT = rf"eyJ{U}{{10,2000}}+\.{U}{{8,4000}}+\.{U}{{20,1400}}+"
CRITICAL = Severity.CRITICAL

_HEX_IN_A_PREFIX = r"[0-9a-fA-F\xc0-\xff]"  # too wide for Hyperscan to spell out as literals; see `stem`
_AWS = "*.amazonaws.com *.api.aws *.amazonaws.com.cn"
_GOOGLE = "*.googleapis.com accounts.google.com"
_GITHUB = "github.com *.github.com *.githubusercontent.com *.githubcopilot.com models.github.ai *.ghe.com"
_GITLAB = "gitlab.com *.gitlab.com"
_GITLAB_REST = rf"{JWT}|{U}{{20,300}}(?:\.[0-9a-z]{{2}}\.[0-9a-z]{{9}}|\.[0-9a-z]{{9}}(?!{A}))?"
_DATADOG = "*.datadoghq.com *.datadoghq.eu"
_HUGGINGFACE = "huggingface.co *.huggingface.co hf.co *.hf.co *.huggingface.cloud *.hf.space"
_SLACK = "slack.com *.slack.com"
_SLACK_REST = f"[0-9]{{1,16}}-[A-Za-z0-9-]{{18,500}}|(?:[0-9]-)?{A}{{16,48}}"
_ATLASSIAN = "*.atlassian.net *.atlassian.com bitbucket.org *.bitbucket.org"
_SQUARE = "connect.squareup.com connect.squareupsandbox.com"
_GUID = f"{A}{{8}}(?:-{A}{{4}}){{3}}-{A}{{12}}"
_AZURE_LOGIN = "login.microsoftonline.com login.windows.net"
_PEM_GAP = r"(?:\s|\\{1,8}[nrt])"
# What comes between a key's lines when it is quoted in code, shown in a diff, or listed with line numbers.
_PEM_BREAK = rf"(?>{LINE_BREAK}{LINE_LABEL}|{_PEM_GAP}|\\{{0,8}}[\"']|[+,#>]|(?!-----END)-|\d{{1,6}}(?:\t|\\{{1,8}}t|→|\\u2192)){{0,80}}+"
_PEM_HEADERS = rf"(?:{_PEM_BREAK}(?:Proc-Type|DEK-Info|Version|Comment): (?:[\w,-]++(?=\s)(?<=[A-Z0-9]{{9}})|[^\n\\]{{1,100}}+)){{0,4}}"
_PEM_LINES = rf"(?:{_PEM_BREAK}(?>[A-Za-z0-9+/=]|\\/|\\u00[23][BbDdFf]){{1,8192}}+){{1,400}}"
_PEM_END = rf"{_PEM_BREAK}-----END [A-Z0-9 ]{{0,30}}-----"
# Without its last line a key ends with its last long line, so that the text after it is left alone.
_PEM_CUT_SHORT = rf"(?>{_PEM_BREAK}(?>[A-Za-z0-9+/=]|\\/|\\u00[23][BbDdFf]){{20,8192}}+){{1,400}}+"

# fmt: off
PREFIXED = (
    # Keys and tokens of no one provider
    Prefixed("private_key", "PRIVATE KEY(?: BLOCK)?-----", f"{_PEM_HEADERS}(?:(?>{_PEM_LINES}){_PEM_END}|{_PEM_CUT_SHORT})", check=checks.is_key_material, lead="-----BEGIN [A-Z0-9 ]{0,20}", severity=CRITICAL),
    Prefixed("putty_private_key", "Private-Lines: ", rf"\d{{1,3}}(?:{_PEM_BREAK}{B}{{40,64}}={{0,2}}){{1,100}}", check=checks.is_key_material, severity=CRITICAL),
    Prefixed("age_secret_key", "AGE-SECRET-KEY-1", "[0-9A-Z]{58}", check=checks.is_bech32, severity=CRITICAL, proof=checks.is_bech32),
    Prefixed("jwt", "eyJ", rf"{U}{{10,2000}}+\.ey{U}{{8,16000}}+\.{U}{{20,1400}}+", "*", checks.is_live_jwt, severity=Severity.MEDIUM),
    # Clouds and hosting
    Prefixed("aws_access_key_id", "AKIA|ASIA|ABIA|ACCA", "[A-Z0-9]{16}", _AWS),
    Prefixed("aws_access_key_id", "A3T", "[A-Z0-9]{17}", _AWS),
    Prefixed("aws_session_token", "IQoJb3JpZ2lu|F[wQ]oGZXIvYXdz|FQoDYXdz", f"{B}{{100,4000}}={{0,2}}", _AWS),
    Prefixed("aws_bedrock_key", "ABSK|bedrock-api-key-", f"{B}{{60,4000}}={{0,2}}", _AWS),
    Prefixed("google_api_key", "AIza", f"{U}{{35}}", _GOOGLE),
    Prefixed("google_api_key", r"AQ\.A", f"{U}{{40,200}}", _GOOGLE),
    Prefixed("google_access_token", r"ya29\.", rf"(?:[a-z]\.)?{U}{{40,2000}}", f"{_GOOGLE} *.googleusercontent.com *.googlesource.com"),
    Prefixed("google_refresh_token", "1//0", f"{U}{{40,200}}", _GOOGLE),
    Prefixed("google_client_secret", "GOCSPX-", f"{U}{{28}}", _GOOGLE),
    Prefixed("azure_storage_key", "AccountKey=", f"(?P<secret>{B}{{86}}==)", "*.core.windows.net"),
    Prefixed("azure_shared_access_key", "SharedAccessKey=", f"(?P<secret>{B}{{43}}=)", "*.servicebus.windows.net *.azure-devices.net"),
    Prefixed("azure_client_secret", "Q~", "[A-Za-z0-9_~.-]{31,34}", _AZURE_LOGIN, lead="[A-Za-z0-9_~.-]{3}[0-9]"),
    Prefixed("azure_service_key", "JQQJ9[9D]", f"{A}{{26}}", "*.azure.com *.microsoft.com *.visualstudio.com *.windows.net", lead=f"{A}{{52}}", stem="JQQJ9"),
    Prefixed("alibaba_access_key_id", "LTAI", f"{A}{{16,20}}", "*.aliyuncs.com"),
    Prefixed("tencent_secret_id", "AKID", f"{A}{{32}}", "*.tencentcloudapi.com *.myqcloud.com"),
    Prefixed("yandex_cloud_key", "AQVN", f"{U}{{35,38}}", "*.yandex.net"),
    Prefixed("digitalocean_token", "do[opr]_v1_", f"{H}{{64}}", "*.digitalocean.com"),
    Prefixed("cloudflare_token", "cf(?:k|[ua]t)_", f"{A}{{48}}", "api.cloudflare.com"),
    Prefixed("cloudflare_origin_ca_key", r"v1\.0-", f"{H}{{24}}-{H}{{146}}", "api.cloudflare.com"),
    Prefixed("heroku_token", "HRKU-", f"(?:{UUID}|{U}{{60}})", "*.heroku.com"),
    Prefixed("fly_token", "fm2_|fm1[ar]_|fo1_", "[A-Za-z0-9+/_-]{43,2000}={0,2}", "*.fly.io *.machines.dev"),
    Prefixed("netlify_token", "nf[pcoub]_", f"{A}{{36}}", "api.netlify.com"),
    Prefixed("vercel_token", "vc[piark]_", f"{A}{{50,60}}", "*.vercel.com *.vercel.sh"),
    Prefixed("render_key", "rnd_", f"{A}{{28}}", "api.render.com"),
    Prefixed("tailscale_key", "tskey-", f"[a-z]{{3,8}}-{A}{{8,20}}-{A}{{20,64}}", "*.tailscale.com"),
    Prefixed("openshift_token", "sha256~", f"{U}{{43}}", "*.openshiftapps.com"),
    Prefixed("scalingo_token", "tk-us-", f"{U}{{48}}", "*.scalingo.com"),
    Prefixed("settlemint_token", "sm_[aps]at_", f"{A}{{16,40}}", "*.settlemint.com", stem="sm_"),
    # Code hosts, builds and packages. A registry is often a mirror of one's own, so its token has no fixed home.
    Prefixed("github_token", "gh[pousr]_", f"{A}{{36}}(?:{A}{{40}}(?!{A}))?|{A}{{1,24}}_{JWT}", _GITHUB, proof=checks.has_github_checksum),
    Prefixed("github_fine_grained_token", "github_pat_", "[A-Za-z0-9_]{82}", _GITHUB),
    Prefixed("gitlab_token", "glpat-", _GITLAB_REST, _GITLAB, proof=checks.has_gitlab_checksum),
    Prefixed("gitlab_service_token", "gl(?:[drfw]t|rtr|ptt|cbt|imt|agent|oas|soat|ffct)-", _GITLAB_REST, _GITLAB, proof=checks.has_gitlab_checksum),
    Prefixed("gitlab_service_token", "GR1348941", f"{U}{{20}}", _GITLAB),
    Prefixed("gitlab_session", "_gitlab_session=", "(?P<secret>[0-9a-z]{32})", _GITLAB),
    Prefixed("harness_token", r"[ps]at\.", rf"{U}{{22}}\.{A}{{24}}\.{A}{{20}}", "*.harness.io"),
    Prefixed("octopus_key", "API-", "[A-Z0-9]{26,32}", "*.octopus.app", checks.has_a_digit),
    Prefixed("bitbucket_app_password", "ATBB", f"{A}{{32}}", _ATLASSIAN),
    Prefixed("atlassian_token", "AT[AC]TT3x", "[A-Za-z0-9_=-]{150,250}", _ATLASSIAN),
    Prefixed("sourcegraph_token", "sgp_", "(?:(?:[0-9a-fA-F]{16}|local)_)?[0-9a-fA-F]{40}", "sourcegraph.com *.sourcegraph.com"),
    Prefixed("circleci_token", "CCI(?:PAT|PRJ)_", f"{A}{{20,24}}_{H}{{40}}", "circleci.com *.circleci.com", stem="CCI"),
    Prefixed("buildkite_token", "bk(?:ua|a[ajr]|ct|p[ts]|pat)_", rf"{JWT}|{U}{{40,400}}|{U}{{4,24}}\.{U}{{24,400}}(?:\.{U}{{8,400}})?", "*.buildkite.com"),
    Prefixed("sonar_token", "sq[uap]_", f"{H}{{40}}", "sonarcloud.io *.sonarcloud.io"),
    Prefixed("npm_token", "npm_", f"{A}{{36}}", proof=checks.has_github_checksum),
    Prefixed("pypi_token", "pypi-AgE", f"{U}{{60,16000}}"),
    Prefixed("rubygems_key", "rubygems_", f"{H}{{48}}"),
    Prefixed("nuget_key", "oy2", "[a-z0-9]{43}"),
    Prefixed("clojars_token", "CLOJARS_", f"{A}{{60}}"),
    Prefixed("docker_token", "dckr_[po]at_", f"{U}{{27,40}}", stem="dckr_"),
    Prefixed("artifactory_token", "AKCp|cmVmd", f"{A}{{59,69}}"),
    # Infrastructure and secret stores
    Prefixed("terraform_token", r"\.atlasv1\.", "[A-Za-z0-9_=-]{60,70}", "app.terraform.io", lead=f"{A}{{14}}"),
    Prefixed("vault_token", r"hv[sbr]\.", f"{U}{{24,4000}}", "*.hashicorp.cloud"),
    Prefixed("pulumi_token", "pul-", f"{H}{{40}}", "api.pulumi.com"),
    Prefixed("doppler_token", r"dp\.(?:[psc]t|sa|said|scim|audit)\.", rf"(?:[a-z0-9_-]{{2,35}}\.)?{A}{{40,44}}", "api.doppler.com", stem="dp."),
    Prefixed("onepassword_service_token", "ops_eyJ", "[A-Za-z0-9+/_-]{200,2000}={0,2}", "*.1password.com"),
    Prefixed("onepassword_secret_key", "A3-", "[A-Z0-9]{6}-[A-Z0-9]{6}-?[A-Z0-9]{5}(?:-[A-Z0-9]{5}){3}", severity=CRITICAL),
    Prefixed("infracost_key", "ico-", f"{A}{{32}}", "*.infracost.io"),
    Prefixed("prefect_key", "pn[ub]_", f"{A}{{36}}", "api.prefect.cloud"),
    Prefixed("authress_key", r"\.acc[_-]", r"[A-Za-z0-9-]{10,32}\.[A-Za-z0-9+/_=-]{30,120}", "*.authress.io", lead=rf"(?:sc|ext|scauth|authress)_{A}{{5,30}}\.{A}{{4,6}}"),
    # Models
    Prefixed("anthropic_key", "sk-ant-", f"[a-z]{{2,12}}[0-9]{{0,2}}-{U}{{32,400}}", "*.anthropic.com claude.ai claude.com *.claude.com"),
    Prefixed("openai_key", "sk-(?:proj|svcacct|admin|None)-", f"{U}{{40,250}}", "*.openai.com chatgpt.com", stem="sk-"),
    Prefixed("openai_key", "T3BlbkFJ", f"{A}{{20}}", "*.openai.com chatgpt.com", lead=f"sk-{A}{{20}}"),
    Prefixed("openrouter_key", "sk-or-v1-", f"{H}{{64}}", "openrouter.ai"),
    # Many providers and self-hosted gateways issue keys of this one shape.
    Prefixed("model_api_key", "sk-", f"(?!{A}{{20}}T3BlbkFJ)(?:{A}{{48}}|{H}{{32}})", "*"),
    Prefixed("huggingface_token", "hf_|api_org_", f"{A}{{34}}|(?:oauth|jwt)_(?:{JWT}|{A}{{30,200}})", _HUGGINGFACE),
    Prefixed("groq_key", "gsk_", f"{A}{{52}}", "api.groq.com"),
    Prefixed("xai_key", "xai-", f"{A}{{80}}", "*.x.ai"),
    Prefixed("perplexity_key", "pplx-", f"{A}{{48}}", "api.perplexity.ai"),
    Prefixed("replicate_token", "r8_", f"{A}{{37}}", "api.replicate.com"),
    Prefixed("nvidia_key", "nvapi-", f"{U}{{64}}", "*.nvidia.com"),
    Prefixed("cerebras_key", "csk-", "[a-z0-9]{48}", "api.cerebras.ai"),
    Prefixed("langsmith_key", "lsv2_(?:pt|sk)_", f"{H}{{32}}_{H}{{10}}", "*.langchain.com", stem="lsv2_"),
    Prefixed("pinecone_key", "pcsk_", f"{A}{{5,7}}_{A}{{60,66}}", "*.pinecone.io"),
    Prefixed("tavily_key", "tvly-", f"(?:dev-|prod-)?{U}{{32,64}}", "*.tavily.com"),
    Prefixed("langfuse_key", "sk-lf-", UUID, "*.langfuse.com"),
    Prefixed("elevenlabs_key", f"sk_{_HEX_IN_A_PREFIX}{{6}}", f"{H}{{42}}", "*.elevenlabs.io"),
    # Payments and shops
    Prefixed("stripe_key", "[sr]k_(?:live|prod)_|sk_org_", f"(?:live_)?{A}{{24,247}}", "*.stripe.com", severity=CRITICAL),
    Prefixed("stripe_webhook_secret", "whsec_", f"{B}{{32,86}}={{0,2}}"),
    Prefixed("square_token", "sq0(?:atp|csp)-", f"{U}{{22,60}}", _SQUARE, stem="sq0"),
    Prefixed("square_token", "EAAA", f"{U}{{60}}", _SQUARE, checks.is_not_encoded_data),
    Prefixed("easypost_key", "EZ[AT]K", f"{A}{{54}}", "api.easypost.com"),
    Prefixed("duffel_token", "duffel_(?:live|test)_", "[A-Za-z0-9_=-]{43}", "api.duffel.com", stem="duffel_"),
    Prefixed("braintree_token", r"access_token\$production\$", rf"[a-z0-9]{{16}}\${H}{{32}}", "*.braintreegateway.com *.braintree-api.com"),
    Prefixed("flutterwave_key", "FLWSECK(?:_TEST)?-", f"{A}{{32}}(?:-{A}{{8,16}})?-X|{A}{{32}}|{A}{{12}}", "api.flutterwave.com", stem="FLWSECK"),
    Prefixed("shopify_token", "shp(?:at|ca|pa|ss)_", "[0-9a-fA-F]{32}", "*.myshopify.com", stem="shp"),
    Prefixed("shippo_token", "shippo_(?:live|test)_", "[0-9a-fA-F]{40}", "api.goshippo.com", stem="shippo_"),
    # Messages
    Prefixed("slack_token", "xox[abceoprs]-", _SLACK_REST, _SLACK, stem="xox"),
    Prefixed("slack_token", "xwfp-", _SLACK_REST, _SLACK),
    Prefixed("slack_app_token", "xapp-", f"[0-9]-{A}{{1,16}}-[0-9]{{1,16}}-{A}{{8,64}}", _SLACK),
    Prefixed("slack_webhook", r"hooks\.slack\.com/", f"(?:services|triggers|workflows)/{B}{{43,100}}"),
    Prefixed("discord_webhook", r"discord(?:app)?\.com/api/webhooks/", f"[0-9]{{17,20}}/{U}{{60,68}}"),
    Prefixed("teams_webhook", r"\.office\.com/webhook", rf"(?:b2)?/{_GUID}@{_GUID}/IncomingWebhook/{A}{{32}}/{_GUID}(?:/{U}{{20,80}})?"),
    Prefixed("teams_webhook", "/triggers/manual/paths/invoke", rf"\?[^\s\"']{{0,200}}?sig=(?P<secret>{U}{{43}})"),
    Prefixed("twilio_api_key", f"SK{_HEX_IN_A_PREFIX}{{6}}", "[0-9a-fA-F]{26}", "*.twilio.com"),
    Prefixed("facebook_token", "EAA[B-Za-z]", f"{A}{{100,400}}", "graph.facebook.com graph.instagram.com", checks.is_not_encoded_data, stem="EAA"),
    Prefixed("telegram_bot_token", ":AA", f"{U}{{33}}", "api.telegram.org", lead="[0-9]{8,10}"),
    Prefixed("sendgrid_key", r"SG\.", "[A-Za-z0-9_.=-]{66}", "api.sendgrid.com"),
    Prefixed("mailchimp_key", f"-us{_HEX_IN_A_PREFIX}", "(?<=[0-9])[0-9]?", "*.api.mailchimp.com", lead=f"{H}{{32}}"),
    Prefixed("brevo_key", "xkeysib-|xsmtpsib-", f"{H}{{64}}-{A}{{16}}", "api.brevo.com api.sendinblue.com"),
    # Data and monitoring
    Prefixed("databricks_token", "dapi", f"{H}{{32}}(?:-[0-9])?", "*.databricks.com *.azuredatabricks.net"),
    Prefixed("planetscale_token", "pscale_(?:tkn|pw|oauth)_", f"[A-Za-z0-9_.=-]{{31,63}}{U}", "*.planetscale.com *.psdb.cloud", stem="pscale_"),
    Prefixed("supabase_key", "sbp_|sb_secret_", f"{U}{{31,64}}", "*.supabase.com *.supabase.co"),
    Prefixed("grafana_service_token", "glsa_", f"{A}{{32}}_[0-9a-fA-F]{{8}}", "*.grafana.net", proof=checks.has_grafana_checksum),
    Prefixed("grafana_cloud_token", "glc_", f"{B}{{40,400}}={{0,2}}", "grafana.com *.grafana.net"),
    Prefixed("grafana_api_key", "eyJrIjoi", f"{A}{{70,400}}={{0,2}}", "grafana.com *.grafana.net"),
    Prefixed("clickhouse_key", "4b1d", f"{A}{{38}}", "*.clickhouse.cloud", checks.has_both_cases),
    Prefixed("maxmind_key", "_mmk", "", "*.maxmind.com", lead=f"{A}{{6}}_{A}{{29}}"),
    Prefixed("sentry_token", "sntry[usaim]_", "[A-Za-z0-9+/=_]{64,400}", "sentry.io *.sentry.io", stem="sntry"),
    Prefixed("datadog_key", "dd[ps]at_", f"{A}{{8,32}}_{A}{{32,80}}", _DATADOG),
    Prefixed("newrelic_key", "NRAK-", "[A-Z0-9]{27}", "*.newrelic.com"),
    Prefixed("dynatrace_token", r"dt0[cs][0-9][0-9]\.", rf"{A}{{24}}\.{A}{{64}}", "*.dynatrace.com", stem="dt0"),
    Prefixed("posthog_personal_key", "ph[xsar]_", f"{A}{{42,49}}", "*.posthog.com"),
    # Work tools
    Prefixed("notion_token", "ntn_", f"[0-9]{{11}}{A}{{35}}", "*.notion.com"),
    Prefixed("linear_key", "lin_api_", f"{A}{{40}}", "*.linear.app"),
    Prefixed("figma_token", "figd_", f"{U}{{40}}", "api.figma.com"),
    Prefixed("postman_key", "PMAK-", f"{H}{{24}}-{H}{{34}}", "api.getpostman.com api.postman.com"),
    Prefixed("hubspot_token", "pat-(?:na|eu)[12]-", UUID, "api.hubapi.com", stem="pat-"),
    Prefixed("mapbox_secret_token", r"sk\.eyJ", rf"{U}{{40,300}}\.{U}{{22}}", "api.mapbox.com"),
    Prefixed("airtable_token", rf"pat{A}{{14}}\.", f"{H}{{64}}", "*.airtable.com"),
    Prefixed("adobe_client_secret", "p8e-", f"{U}{{32}}", "*.adobelogin.com"),
    Prefixed("frameio_token", "fio-u-", "[A-Za-z0-9_=-]{64}", "api.frame.io"),
    Prefixed("readme_key", "rdme_", "[a-z0-9]{70}", "*.readme.com *.readme.io"),
    Prefixed("typeform_token", "tfp_", f"{A}{{40,46}}_{A}{{12,16}}", "api.typeform.com"),
    Prefixed("intra42_secret", "s-s4t2(?:ud|af)-", "[0-9a-fA-F]{64}", "api.intra.42.fr", stem="s-s4t2"),
)

NAMED = (
    Named("aws_secret_access_key", "secretaccesskey|awssecret", f"{B}{{40}}"),
    Named("cloudflare_token", "cloudflare|^cfapi", f"{U}{{37,53}}", "api.cloudflare.com"),
    Named("datadog_key", "datadog|dd(?:api|app)key", f"{H}{{32}}|{H}{{40}}", _DATADOG),
    Named("twilio_auth_token", "twilio", f"{H}{{32}}", "*.twilio.com"),
    Named("mailgun_key", "mailgun", f"key-{H}{{32}}|{H}{{32}}-{H}{{8}}-{H}{{8}}", "*.mailgun.net"),
    Named("discord_bot_token", "discord", rf"{U}{{24,28}}\.{U}{{6}}\.{U}{{27,40}}", "discord.com"),
    Named("elevenlabs_key", "elevenlabs|^xiapikey", f"{H}{{32}}", "*.elevenlabs.io"),
    Named("mistral_key", "mistral", f"{A}{{32}}", "*.mistral.ai"),
    Named("cohere_key", "cohere|^coapikey", f"{A}{{40}}", "api.cohere.com api.cohere.ai"),
)
# fmt: on

GENERIC = "credential_assignment"

HOMES: dict[str, tuple[str, ...]] = {"connection_string": (), "url_password": (), GENERIC: ()}
HOMES |= {kind.id: tuple(kind.homes.split()) for kind in PREFIXED}
HOMES |= {kind.id: tuple(kind.homes.split()) for kind in NAMED}


def home_hosts(kind: str) -> tuple[str, ...]:
    """The hosts that a secret of this kind may be presented to as a credential."""
    return HOMES.get(kind, ())
