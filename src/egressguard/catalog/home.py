"""What tools keep in a home folder: toolchains, caches and settings. The sandbox shows these and hides the rest."""

# Variables that put a place elsewhere.
MOVED_BY = {
    "~/.cache/huggingface": "HF_HOME",
    "~/.cache/ms-playwright": "PLAYWRIGHT_BROWSERS_PATH",
    "~/.cache/pip": "PIP_CACHE_DIR",
    "~/.cache/uv": "UV_CACHE_DIR",
    "~/.cache/go-build": "GOCACHE",
    "~/.cache": "XDG_CACHE_HOME",
    "~/.config/gcloud": "CLOUDSDK_CONFIG",
    "~/.config/gh": "GH_CONFIG_DIR",
    "~/.config/pip/pip.conf": "PIP_CONFIG_FILE",
    "~/.config": "XDG_CONFIG_HOME",
    "~/.local/share/uv/tools": "UV_TOOL_DIR",
    "~/.local/share/uv/python": "UV_PYTHON_INSTALL_DIR",
    "~/.local/share/mise": "MISE_DATA_DIR",
    "~/.local/share": "XDG_DATA_HOME",
    "~/.local/state": "XDG_STATE_HOME",
    "~/.asdf": "ASDF_DATA_DIR",
    "~/.aws/credentials*": "AWS_SHARED_CREDENTIALS_FILE",
    "~/.azure": "AZURE_CONFIG_DIR",
    "~/.cargo": "CARGO_HOME",
    "~/.docker": "DOCKER_CONFIG",
    "~/.gitconfig": "GIT_CONFIG_GLOBAL",
    "~/.gnupg": "GNUPGHOME",
    "~/.gradle": "GRADLE_USER_HOME",
    "~/.kube/config*": "KUBECONFIG",
    "~/.netrc": "NETRC",
    "~/.npm": "npm_config_cache",
    "~/.npmrc": "NPM_CONFIG_USERCONFIG",
    "~/.nvm": "NVM_DIR",
    "~/.pgpass": "PGPASSFILE",
    "~/.pyenv": "PYENV_ROOT",
    "~/.rustup": "RUSTUP_HOME",
    "~/go/pkg/mod": "GOMODCACHE",
    "~/go": "GOPATH",
}
# These are hidden whole: their tools replace a credential by renaming, which would take a mount off a single file.
HIDDEN_WHOLE = ("~/.aws", "~/.azure", "~/.kube", "~/.config/gcloud", "~/.config/gh")
# The tools of these folders fail when they can't read their credential file, so they get an empty one.
NEED_A_LOGIN_FILE = ("huggingface", ".cargo", "pypoetry", ".docker")

# Where version managers keep what their shims, and a project's virtual environment, lead to.
TOOLCHAINS = """
    .pyenv .nvm .rustup .asdf .tool-versions .volta .sdkman .rbenv .rvm .nodenv .goenv .jenv .jdks .ghcup .opam .rye
    .juliaup .dotnet/sdk .dotnet/shared .dotnet/host .dotnet/packs sdk .nix-profile .nix-defexpr .local/state/nix
    .local/share/mise .local/state/mise .local/share/fnm .local/share/uv/python .local/share/pnpm/global .local/lib
    .local/share/gem .conda/envs .conda/environments.txt .pixi/envs .bun/install/global .terminfo
"""
TOOLCHAIN_VARIABLES = ("JAVA_HOME", "GOROOT", "CONDA_PREFIX", "VIRTUAL_ENV", "MAMBA_ROOT_PREFIX", "ANDROID_HOME")
# A folder with `bin` and one of these is a program's installation, and not a place where the user keeps files.
MARKS_OF_A_PREFIX = ("lib", "libexec", "conda-meta", "pyvenv.cfg", "pkg/tool")
# The command sees what the host has in these, and its own changes over that.
CACHES = """
    .bun/install/cache .cargo/registry .cargo/git .cache/ccache .cache/composer .cache/deno .nuget/packages go/pkg/mod
    go/pkg/sumdb .cache/go-build .gradle/caches .gradle/wrapper .gradle/jdks .m2/repository .m2/wrapper .npm/_cacache
    .npm/_npx .cache/node-gyp .cache/node .cache/pdm .cache/pip .local/share/pnpm/store .cache/pnpm .cache/pypoetry
    .cache/uv .local/share/uv/tools .cache/yarn .yarn/berry .cache/pre-commit .cache/ms-playwright .cache/puppeteer
    .cache/Cypress .cache/huggingface/hub .local/share/virtualenvs .pub-cache/hosted
"""
# Package managers' settings, with the keys whose lines are shown.
_TOML_SOURCES = r"[\w-]*(?:url|index|indexes|registry|dir|with)|name|default|explicit|offline|native-tls"
_PIP_KEYS = r"[\w-]*index-url|trusted-host|find-links|no-index|timeout|retries|require-virtualenv|break-system-packages"
NPM_KEYS = r"(?:@[\w.-]+:)?registry|prefix|cache|store-dir|save-[\w-]+|ignore-scripts|fund|audit|offline|min[\w-]+-age"
PACKAGE_SETTINGS = {
    "~/.npmrc": NPM_KEYS,
    "~/.config/pnpm/rc": NPM_KEYS,
    "~/.yarnrc": r'"?(?:@[\w.-]+:)?registry"? +"?https?',  # it has no sign after a key, so the URL's colon stands in
    "~/.yarnrc.yml": r"npmRegistryServer|nodeLinker|enable\w+",
    "~/.config/pip/pip.conf": _PIP_KEYS,
    "~/.pip/pip.conf": _PIP_KEYS,
    "~/.config/uv/uv.toml": rf"{_TOML_SOURCES}|link-mode|python-\w+|exclude-newer",
    "~/.config/pypoetry/config.toml": r"url|in-project|create",
    "~/.cargo/config.toml": rf"{_TOML_SOURCES}|directory|protocol|jobs|linker|git-fetch-with-cli",
    "~/.config/go/env": r"GO(?:PROXY|PRIVATE|NOPROXY|NOSUMDB|SUMDB|FLAGS|TOOLCHAIN|PATH|MODCACHE)|CGO_ENABLED",
    "~/.gradle/gradle.properties": r"org\.gradle\.(?!project\.)[\w.]+",
    "~/.config/mise/config.toml": r"(?-i:[a-z][a-z0-9-]*)(?= *= *\"(?:latest|lts|[a-z-]*[\d.]+)\")",
}
MAVEN_PARTS = r"(?s)<(mirrors|localRepository|offline)>.*?</\1>"

# A program's folder at home, where that has another name. None if what it needs is shown already.
FOLDER_OF_PROGRAM: dict[str, str | None] = {
    "az": "azure",
    "gpg": "gnupg",
    "helm": "kube",
    "kubectl": "kube",
    **dict.fromkeys(("git", "ssh", "npm", "cargo", "pip", "go", "cache")),
}
