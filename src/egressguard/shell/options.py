"""Splits a program's arguments into options and operands, in any order."""

from collections.abc import Collection, Sequence


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


class Options:
    """`valued` names the options that take a value. With `in_order`, the first operand ends the options."""

    __slots__ = ("operands", "pairs")

    def __init__(self, arguments: Sequence[str], valued: Collection[str] = (), *, in_order: bool = False) -> None:
        self.pairs: list[tuple[str, str | None]] = []
        self.operands: list[str] = []
        rest = iter(arguments)
        for argument in rest:
            if argument == "--":
                self.operands += rest
            elif argument[:1] != "-" or argument == "-":
                self.operands.append(argument)
                if in_order:
                    self.operands += rest
            elif argument in valued:
                self.pairs.append((argument, next(rest, "")))
            elif argument[1] == "-" or argument.partition("=")[0] in valued:
                name, equals, value = argument.partition("=")
                self.pairs.append((name, value if equals else None))
            else:
                for index, letter in enumerate(argument[1:], 2):
                    if (name := "-" + letter) in valued:
                        self.pairs.append((name, argument[index:] or next(rest, "")))
                        break
                    self.pairs.append((name, None))

    def has(self, *names: str) -> bool:
        for name, _ in self.pairs:  # noqa: SIM110  (a generator costs more than the search)
            if name in names:
                return True
        return False

    def abbreviates(self, option: str, shortest: int = 3) -> bool:
        """GNU tools and git take any clear prefix of a long option."""
        return any(len(name) >= shortest and option.startswith(name) for name, _ in self.pairs)

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.pairs if name in names and value is not None]


_KUBERNETES = (
    "-n --namespace --context --cluster --kubeconfig --kube-context -s --server --user --as --token -o --output"
)
_CONTAINERS = "-H --host -c --context --config -l --log-level"
# The options that come before a subcommand and take a value.
GLOBAL_OPTIONS = {
    program: words(options)
    for programs, options in {
        "git": "-C -c --git-dir --work-tree --namespace --config-env",
        "kubectl oc helm": _KUBERNETES,
        "docker podman nerdctl": _CONTAINERS,
        "npm pnpm yarn bun": """
            --prefix -C --dir --cwd -w --workspace --filter -F --registry --loglevel --userconfig --tag --access --otp
        """,
        "aws": "--profile --region --output --endpoint-url --query",
        "gcloud az gsutil": "--project --account --configuration --subscription",
        "gh glab": "-R --repo",
        "terraform tofu pulumi": "-chdir -C --cwd",
        "systemctl": "-H --host -M --machine --root -t --type",
        "cargo": "--config -C -Z --color",
        "uv poetry pdm hatch pipenv pip pip3": "--directory --project -C -P --python --proxy --cache-dir",
    }.items()
    for program in programs.split()
}


def subcommand(program: str, arguments: Sequence[str]) -> list[str]:
    """The arguments from the subcommand on: `-C repo push -f` gives `push -f`."""
    if program == "cargo" and arguments and arguments[0].startswith("+"):
        arguments = arguments[1:]
    return Options(arguments, GLOBAL_OPTIONS.get(program, ()), in_order=True).operands
