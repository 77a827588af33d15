"""The names of a project's files that usually hold secrets, and of their templates."""

import re

_SETTINGS = re.compile(
    r"""(?:^|/)(?:
        \.env(?:rc)?(?:[._-][^/ ]*|\*)? | (?:\.?[\w*-]+\.)+env(?:\.(?:local|bak|backup|old|orig|dev|staging|prod\w*))?
        | [^/ ]*\.tfstate(?:\.[\w.]*|\*)? | [\w.-]*secrets?[\w.-]*\.tfvars(?:\.json)? | \.dev\.vars(?:\.[\w-]+)?
        | \.secrets(?:\.(?:toml|ya?ml|json))? | \.streamlit/secrets\.toml | \.kamal/secrets[\w.-]*
        | config/(?:master|credentials/\w+)\.key | client_secret[\w.-]*\.json | [\w-]*firebase-adminsdk[\w-]*\.json
        | service[_-]?account(?:[_-]?key)?\.json | \.vault[_-]pass[\w.]* | [\w.-]+\.kubeconfig | kubeconfig\.ya?ml
    )$""",
    re.VERBOSE,
)
_TEMPLATE = re.compile(r"(?:^|[._-])(?:examples?|sample|template|tmpl|tpl|dist|defaults?)(?:[._-]|$)")
_CODE = re.compile(
    r"[._-](?:schema|md|[cm]?[jt]s|py|j2|info)(?:\.|$)"
    r"|(?:^|\.)(?:process|meta|deno|bun|rails|mix|os|c)\.env"
)


def is_template(path: str) -> bool:
    return bool(_TEMPLATE.search(path.rpartition("/")[2].lower()))


def holds_secret_settings(path: str) -> bool:
    end = "/".join(path.lower().rsplit("/", 3)[-3:])[-512:]
    return bool(_SETTINGS.search(end)) and not (is_template(end) or _CODE.search(end.rpartition("/")[2]))
