"""Frameworks' names for the tools that policies speak of."""

import re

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
    return re.sub(r"[_.-]", "", name).lower()


TOOL_NAMES = {tuple(meanings.split()): names.split() for meanings, names in _NAMES.items()}
_MEANINGS = {_key(name): meanings for meanings, names in TOOL_NAMES.items() for name in names}
_MEANINGS |= {_key(meanings[0]): meanings for meanings in TOOL_NAMES if len(meanings) == 1}


def canonical_tools(name: str) -> tuple[str, ...]:
    """Our names for a tool, whatever its case and separators: `WebFetch` is ("http.get",). Empty if it is unknown."""
    if name == "Monitor":  # Claude Code's, which runs a command. In any other spelling the word says too little.
        return ("shell",)
    return (name.lower(),) if name[:5].lower() == "http." else _MEANINGS.get(_key(name), ())
