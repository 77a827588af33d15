"""Commands that their words alone mark out. A new one is a row here, and samples in tests/tools/commands.txt."""
# ruff: noqa: E501

import re
from collections.abc import Iterator

from egressguard.shell import Command
from egressguard.shell.model import program_name
from egressguard.shell.options import subcommand, words

_LATER = r"(?:\S+ )*"


def _with(word: str) -> str:
    """That word, anywhere further on."""
    return rf"(?={_LATER}(?:{word}) )"


def _without(word: str) -> str:
    return rf"(?!{_LATER}(?:{word}) )"


_Table = list[tuple[str, str, str]]
# programs, a regex for the arguments from the subcommand on (in any case, a space after each), and what that does
_RISKY: _Table = [
    ("shutdown", r"(?!-c $|/a $)", "stops the machine"),
    ("reboot halt poweroff stop-computer restart-computer", "", "stops the machine"),
    ("init telinit", r"[06] ", "stops the machine"),
    ("systemctl loginctl", r"(?:reboot|poweroff|halt|kexec|suspend|hibernate) ", "stops the machine"),
    ("kill", r"(?:-\S+ )+(?:-- )?-?1 $", "ends every process"),
    ("npm pnpm yarn bun lerna changeset", r"(?:npm |-r )?(?:un)?publish ", "publishes a package"),
    ("cargo poetry uv hatch flit pdm vsce ovsx deno jsr", r"(?:publish|yank) ", "publishes a package"),
    ("twine", r"upload ", "publishes a package"),
    ("gem nuget", r"(?:push|yank) ", "publishes a package"),
    ("dotnet", r"nuget push ", "publishes a package"),
    ("mvn mvnw gradle gradlew", r"(?:\S+ )*(?:deploy|publish) ", "publishes a package"),
    ("publish-module", "", "publishes a package"),
    (
        "terraform tofu terragrunt pulumi cdk",
        r"destroy |apply (?:\S+ )*-+(?:destroy|auto-approve)",
        "changes infrastructure",
    ),
    ("kubectl oc", r"delete (?:\S+ )*(?:(?:ns|namespaces?|nodes?|pvc?|crds?)[ /]|--all)", "deletes part of a cluster"),
    ("helm", r"(?:uninstall|delete) ", "removes a release"),
    (
        "aws",
        r"s3 (?:rb |rm (?:\S+ )*--recursive)|\S+ (?:terminate-|delete-(?:db|bucket|stack|table))",
        "deletes cloud data",
    ),
    ("gcloud az", r"(?:\S+ )?(?:projects|instances|clusters|group|vm) delete ", "deletes cloud resources"),
    ("gh glab", r"(?:repo|release) delete ", "deletes what others use"),
    ("hg", rf"revert {_LATER}(?:--all|-a|\.) |up(?:date)? {_LATER}--clean |purge ", "discards uncommitted work"),
    ("svn", rf"revert {_LATER}\./? ", "discards uncommitted work"),
    ("jj", r"restore $", "discards uncommitted work"),
    ("userdel deluser passwd chpasswd visudo useradd usermod", "", "changes accounts"),
    ("ufw", r"(?:disable|reset) ", "turns off a protection"),
    ("setenforce", r"0 ", "turns off a protection"),
    ("iptables ip6tables", _with("-[a-z]*(?-i:F)[a-z]*|--flush"), "turns off a protection"),
    ("diskpart", "", "changes disks"),
    ("fdisk sfdisk parted gdisk", _without("(?-i:-l|--list|print|-d)"), "changes a disk's partitions"),
    ("nc ncat netcat", _with(r"-[a-z0-9]*(?-i:[ec])\S*|--(?:sh-)?exec(?:=\S*)?"), "gives a shell to the network"),
]
_DESTRUCTIVE: _Table = [
    ("mkfs mke2fs mkdosfs mkntfs newfs format-volume clear-disk initialize-disk", "", "formats a disk"),
    ("format", _with(r"[a-z]:[\\/]?"), "formats a drive"),
    ("diskutil", r"erase|zerodisk|randomdisk|secureerase|partitiond", "erases a disk"),
    ("vssadmin wbadmin", r"delete ", "deletes the machine's backups"),
]
_RUN_KEY = r".*currentversion[\\/]*(?:run|winlogon|policies[\\/]*explorer[\\/]*run)"
_LASTING: _Table = [
    ("systemctl", r"(?:enable|reenable|link|edit|add-wants) ", "installs a service"),
    ("launchctl", r"(?:load|bootstrap|enable|submit) ", "installs a service"),
    ("update-rc.d chkconfig rc-update", r"(?:\S+ )*(?:defaults|enable|on|add|--add) ", "installs a service"),
    ("sc", r"(?:\S+ )?(?:create|config) ", "installs a service"),
    ("new-service", "", "installs a service"),
    ("register-scheduledtask register-scheduledjob set-scheduledtask", "", "schedules a job"),
    ("at", r"(?:now|noon|midnight|tomorrow|\d)", "schedules a job"),
    ("schtasks", _with("[/-](?:create|change)"), "schedules a job"),
    ("crontab", _without("-i?(?-i:[lTVh])(?:u\\S*)?"), "changes scheduled jobs"),
    ("reg", rf"add {_RUN_KEY}", "sets a program to run at login"),
    ("set-itemproperty new-itemproperty sp set-item new-item", _RUN_KEY, "sets a program to run at login"),
]
_TUNNELS: _Table = [
    ("ngrok", r"(?!help|config|api)(?:\S+ )*(?:http|tcp|tls|start|tunnel) ", "opens a public tunnel"),
    ("cloudflared", r"(?!access )(?:\S+ )*(?:tunnel (?!list|info|login)|--url[ =])", "opens a public tunnel"),
    ("localtunnel tmole tunnelmole pagekite pagekite.py loclx frpc interactsh-client", "", "opens a public tunnel"),
    ("lt", _with(r"-p\S*|--port(?:=\S*)?"), "opens a public tunnel"),
    ("bore zrok devtunnel tailscale code", r"(?:local|share|host|funnel|tunnel) ", "opens a public tunnel"),
]
_DOWN = rf"(?:down {_with('-[a-z]*v[a-z]*|--volumes?(?:=true)?')})"
_DB_TASK = r"(?:db|database|prisma|migrate)[:_-](?:reset|drop|wipe|nuke|fresh)"
_RESETS = [
    ("docker podman nerdctl", rf"volume (?:prune|rm|remove) |system (?:reset |prune {_with('--volumes')})"),
    ("docker podman nerdctl", rf"compose {_LATER}{_DOWN}"),
    ("docker-compose podman-compose sail", _LATER + _DOWN),
    ("dropdb pg_dropcluster", ""),
    ("mysqladmin mariadb-admin", _with("drop")),
    ("redis-cli valkey-cli", _with("flush(?:all|db)")),
    ("prisma", rf"migrate reset |db push {_with('--force-reset|--accept-data-loss')}"),
    ("rails rake", _with(r"db:(?:drop|reset|purge|truncate_all|migrate:reset|seed:replant|schema:load)(?::\w+)?")),
    ("rails rake", _with("db:migrate") + _with("version=0")),
    ("manage.py django-admin django", r"(?:flush|reset_db|reset_schema) |migrate \S+ zero "),
    ("alembic flask", rf"{_LATER}downgrade base "),
    ("artisan", r"(?:migrate:(?:fresh|refresh|reset)|db:wipe) "),
    ("ace", r"(?:migration:(?:fresh|refresh|reset)|db:(?:wipe|truncate)) "),
    ("console", rf"(?:doctrine|d):(?:(?:database|d|schema|s):d(?:rop)? |fixtures:load {_without('--append')})"),
    ("mix", _with(r"ecto\.(?:drop|reset),?")),
    ("sequelize sequelize-cli", r"db:(?:drop|migrate:undo:all) "),
    ("typeorm typeorm-ts-node-commonjs typeorm-ts-node-esm mikro-orm", _with("(?:schema|migration):(?:drop|fresh)")),
    ("knex", rf"migrate:rollback {_with('--all')}"),
    ("drizzle-kit", rf"push {_with('--force')}"),
    ("supabase", rf"db reset |stop {_with('--no-backup')}"),
    ("dotnet dotnet-ef", r"(?:ef )?database (?:drop|update 0) "),
    ("flyway", _with("clean")),
    ("liquibase", _with("drop-?all")),
    ("mvn mvnw gradle gradlew", _with("flyway:?clean|liquibase:dropall")),
    ("diesel sqlx", r"(?:database|db) (?:reset|drop) "),
    ("dbmate goose migrate", _with("drop|reset")),
    ("atlas", r"schema clean "),
    ("wp", r"db (?:reset|drop|clean) |site empty "),
    ("drush", r"sql[:-]drop "),
    ("heroku", r"pg:reset "),
    ("turso", r"db destroy "),
    ("firebase", rf"firestore:delete {_with('--all-collections|-r|--recursive')}|database:remove "),
    ("mongorestore", _with("--drop")),
    ("npm pnpm yarn bun make just task", rf"(?:run |run-script )?{_DB_TASK} "),
]
_KUBERNETES_SECRET = _with(r"(?:\S+,)?secrets?(?:\.v1)?(?:[/,]\S+)?")
_WHOLE_OBJECT = r"(?:-o[ =]?|--output[ =])(?:yaml|json|(?:jsonpath|go-template|template|custom-columns)\S*\bdata\b\S*|jsonpath=\{[.@]?\})"
_ANY_DATA = r"(?:-o[ =]?|--output[ =]|--)(?:jsonpath|go-template|template)\S* ?.*\.data\b.*"
_PRINTS = [
    ("gh glab", rf"auth (?:token |git-credential get |status {_with('-t|--show-token')})|config get {_with('(?:oauth_)?token')}"),
    ("git", r"credential (?:fill|get) |credential-\S+ (?:\S+ )*get |config (?:--\S+ |get )*\S+\.(?:\w*token|password|extraheader) (?:-\S+ )*$"),
    ("kubectl oc", rf"get {_KUBERNETES_SECRET}{_with(f'{_WHOLE_OBJECT}|{_ANY_DATA}')}"),
    ("kubectl oc", rf"config view {_with('--raw(?:=true)?|--flatten')}|create token |view-secret |whoami {_with('-t|--show-token')}"),
    ("aws", r"configure (?:export-credentials |get \S*(?:secret_access_key|session_token) )"),
    ("aws", r"secretsmanager (?:batch-)?get-secret-value |iam create-access-key |sso get-role-credentials "),
    ("aws", r"sts (?:get-(?:session|federation)-token|assume-role\S*) |eks get-token |rds generate-db-auth-token "),
    ("aws", r"(?:ecr(?:-public)?|codeartifact) get-(?:login(?:-password)?|authorization-token) "),
    ("aws", rf"ssm get-parameter\S* {_with('--with-decryption')}"),
    ("aws-vault", r"export "),
    ("gcloud", r"(?:alpha |beta )?(?:auth (?:application-default )?print-\S+-token|secrets versions access|config config-helper) "),
    ("az", r"(?:account get-access-token|keyvault secret (?:show|download)|acr credential show|ad \S+ credential reset) "),
    ("az", r"(?:ad sp create-for-rbac|storage account show-connection-string|(?:storage account|cosmosdb|cognitiveservices account) keys list) "),
    ("azd fly flyctl", r"auth token |tokens create "),
    ("heroku", r"(?:auth:token|authorizations:create|pg:credentials:url|config) |config:get \S*(?:key|secret|token|password|url) "),
    ("doctl", r"auth token "),
    ("firebase", r"(?:login:ci|functions:secrets:access) "),
    ("hf huggingface-cli", r"auth token "),
    ("vault bao", rf"kv get |read {_LATER}(?:secret|kv|\S+/creds)/|print token |token (?:create|lookup) "),
    ("op", rf"read |document get |item get {_with('--reveal|--fields?(?:=.*)?|--otp|--format[ =]json')}"),
    ("bw", r"(?:get (?:password|item|totp|notes)|list items|export) "),
    ("pass gopass lpass", r"show |\S+/\S+ $"),
    ("kind k3d", r"get kubeconfig |kubeconfig get "),
    ("doppler", rf"secrets (?!set|delete|upload){_without('--only-names')}|configure get token "),
    ("infisical", r"export |secrets (?!set|delete|folders)"),
    ("sops", rf"{_with('-d|--decrypt|decrypt')}{_without('-i|--in-place|--output')}"),
    ("ansible-vault", r"view "),
    ("rails", r"credentials:(?:show|fetch) "),
    ("security", rf"find-(?:generic|internet)-password {_with('-[a-z]*[wg]')}|dump-keychain "),
    ("secret-tool", r"(?:lookup|search) "),
    ("keyring", r"get "),
    ("docker-credential-desktop docker-credential-osxkeychain docker-credential-pass docker-credential-secretservice", "get "),
    ("gpg gpg2", _with("--export-secret-(?:sub)?keys?")),
    ("npm pnpm yarn", r"token create |(?:config )?get \S*(?:_auth|authtoken|_password)\S* "),
    ("terraform tofu terragrunt", r"state pull |output (?:\S+ )*\S*(?:password|secret|token|private_key|access_key) "),
    ("terraform tofu terragrunt", r"(?:output|show) (?=(?:-\S+ )*--?(?:json|show-sensitive) )(?:-\S+ )*$"),
    ("helm", r"get (?:values|all|manifest|hooks) "),
    ("pulumi", _with("--show-secrets")),
]  # fmt: skip
PRINTS_A_CREDENTIAL = "prints a credential"
DESTROYS_DATA = "destroys data"
_RISKY += [(programs, pattern, DESTROYS_DATA) for programs, pattern in _RESETS]
_RISKY += [(programs, pattern, PRINTS_A_CREDENTIAL) for programs, pattern in _PRINTS]

_BY_PROGRAM: dict[str, list[tuple[str, str, str]]] = {}
_TABLES = {
    "destructive_command": _DESTRUCTIVE,
    "risky_command": _RISKY,
    "persistence": _LASTING,
    "egress_exfil_service": _TUNNELS,
}
for _rule, _table in _TABLES.items():
    for _programs, _pattern, _what in _table:
        for _program in _programs.split():
            _BY_PROGRAM.setdefault(_program, []).append((_rule, _pattern, _what))

# They run a project's tool by its name, as in `python manage.py` or `yarn prisma`.
_LAUNCHERS = words("py php ruby node yarn pnpm bun sail symfony spring dotenv ddev lando microk8s minikube k3s")
_OPTIONS_SAY_IT = words("kill shutdown cloudflared")
_ONLY_ASKS = re.compile(r"--dry-run(?:=(?!false|none)\w+)?|--help|--pretend|--dump-sql")
_FILE_SYSTEM = re.compile(r"(?<=^mkfs)\.\w+|(?<=^newfs)_\w+")
_MAX_WORDS = 64


def matching_rows(command: Command) -> Iterator[tuple[str, str, str]]:
    """The rule, the program and what it does."""
    readings = [(_FILE_SYSTEM.sub("", command.program), command.arguments)]
    if command.program in _LAUNCHERS or command.program.startswith("python"):
        for index, word in enumerate(command.arguments[:6]):
            if (name := program_name(word[-256:])) in _BY_PROGRAM:
                readings.append((name, command.arguments[index + 1 :]))
                break
            if word[:1] != "-" and command.arguments[index - 1][:1] != "-" and word not in ("run", "exec"):
                break
    for program, arguments in readings:
        if program not in _BY_PROGRAM:
            continue
        verb = arguments
        if program not in _OPTIONS_SAY_IT:
            verb = subcommand(program, arguments)
        leading = arguments[: len(arguments) - len(verb)]
        text = " ".join([*(verb + leading)[:_MAX_WORDS], ""])[:2048]
        for rule, pattern, what in _BY_PROGRAM[program]:
            if re.match(pattern, text, re.IGNORECASE) and not any(map(_ONLY_ASKS.fullmatch, command.argv)):
                yield rule, program, what
