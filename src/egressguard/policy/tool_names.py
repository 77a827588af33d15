"""Frameworks' and agents' names for the tools that policies speak of."""

from collections.abc import Iterable, Sequence

from egressguard.catalog.profiles import AgentTool, Profile, shipped_profiles

_NAMES = {
    "shell": """
        bash sh zsh shell terminal cmd powershell pwsh exec execute exec_command execute_command execute_bash
        execute_shell run_command run_shell run_shell_command run_terminal_cmd run_terminal_command shell_command
        shell_exec local_shell
    """,
    "fs.read": """
        read read_file read_files read_many_files read_text_file file_read view view_file open_file notebook_read
        glob grep ls list_dir list_directory list_files file_search search_files search_file_content grep_search
        grep_files view_image
    """,
    "fs.write": """
        write write_file write_to_file file_write create_file append_file save_file edit edit_file multi_edit
        notebook_edit replace replace_in_file str_replace apply_patch create_directory copy_file
    """,
    "fs.delete": "delete_file remove_file file_delete delete_directory",
    "fs.write fs.delete": "move_file rename_file",
    "fs.read fs.write": "str_replace_editor str_replace_based_edit_tool",
    "http.get": "http http_get requests_get fetch web_fetch fetch_url read_url get_url get_webpage",
    "http.post": "http_post requests_post",
    "http.put": "http_put requests_put",
    "http.patch": "http_patch requests_patch",
    "http.delete": "http_delete requests_delete",
}


def _key(name: str) -> str:
    return name.replace("_", "").replace(".", "").replace("-", "").lower()


TOOL_NAMES = {tuple(meanings.split()): names.split() for meanings, names in _NAMES.items()}
_MEANINGS = {_key(name): meanings for meanings, names in TOOL_NAMES.items() for name in names}
_MEANINGS |= {_key(meanings[0]): meanings for meanings in TOOL_NAMES if len(meanings) == 1}


class ToolName(str):
    """A name that a profile explains. It carries its meaning to every pattern that it is matched against."""

    own: AgentTool


def canonical_tools(name: str) -> tuple[str, ...]:
    """Our names for a tool, whatever its case and separators: `WebFetch` is ("http.get",). Empty if it is unknown."""
    if isinstance(name, ToolName):
        return (name.own.means,)
    if name[:5].lower() == "http.":
        return (name.lower(),)
    return _MEANINGS.get(_key(name), ())


class AgentTools:
    """The tools of the profiles that are in force, and those of the shipped ones that are safe to assume anywhere."""

    def __init__(self, in_force: Sequence[Profile]) -> None:
        self._tools: dict[str, AgentTool] = {}
        self._plans: set[str] = set()
        self._mcp_prefixes = {profile.mcp_prefix for profile in in_force}
        for profile in shipped_profiles().values():
            if profile.mcp_prefix.startswith("mcp"):
                self._mcp_prefixes.add(profile.mcp_prefix)
            for name, tool in profile.tools.items():
                # Another program's `create` or `send_message` may do anything.
                if name.isalpha() and name.islower():
                    continue
                if tool.means == "agent.plan":
                    self._plans.add(name)
                elif tool.means != "agent.work":
                    self._add(name, tool)
        for profile in in_force:
            for name, tool in profile.tools.items():
                self._add(name, tool)

    def _add(self, name: str, tool: AgentTool) -> None:
        known = self._tools.get(name)
        if known and known.means == tool.means:
            tool = tool.model_copy(update={"arguments": known.arguments | tool.arguments})
        self._tools[name] = tool

    def explain(self, name: str) -> str:
        """The same text, as a ToolName if a profile has the tool."""
        if name not in self._tools:
            return name
        explained = ToolName(name)
        explained.own = self._tools[name]
        return explained

    def acting(self) -> dict[str, str]:
        """The meaning of each tool that is more than the agent's own machinery."""
        return {name: tool.means for name, tool in self._tools.items() if not tool.means.startswith("agent.")}

    def is_plan(self, name: str) -> bool:
        if name in self._tools:
            return self._tools[name].means == "agent.plan"
        return name in self._plans

    def mcp_name(self, name: str, servers: Iterable[str]) -> str:
        """`mcp__SERVER__TOOL` for an agent's own spelling of a server's tool. Any other name stays."""
        if name in self._tools or canonical_tools(name):
            return name
        for server in sorted(servers, key=len, reverse=True):
            for spelling in self._mcp_prefixes:
                if name.startswith(prefix := spelling.replace("SERVER", server)):
                    return f"mcp__{server}__{name.removeprefix(prefix)}"
        return name
