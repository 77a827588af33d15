"""A real terminal with a shell in it, which a test types into and looks at."""

import shlex
import subprocess
import tempfile

from tests.support.origin import eventually
from tests.support.programs import needs

NOTICE, QUESTION = "Ctrl-] answers", "Esc goes back"


class Terminal:
    def __init__(self, folder, environment, columns=80, lines=24):
        needs("tmux")
        self._folder = tempfile.TemporaryDirectory(prefix="tmux")  # a socket's path must be short
        self._environment = {"LANG": "C.UTF-8", **{name: str(value) for name, value in environment.items()}}
        shell = ["env", "PS1=$ ", "HISTFILE=/dev/null", "bash", "--norc", "--noprofile"]
        self.tmux("-u", "-f", "/dev/null", "new-session", "-d", "-x", columns, "-y", lines, "-c", folder, *shell)
        self.wait_for("$")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.tmux("kill-server")
        self._folder.cleanup()

    def tmux(self, *arguments):
        command = ["tmux", "-S", f"{self._folder.name}/socket", *map(str, arguments)]
        return subprocess.run(command, env=self._environment, capture_output=True, text=True, check=True).stdout

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", *options)

    def state(self):
        """All that a person could see, with colours, the cursor and the scrollback."""
        return self.screen("-e", "-S", "-"), self.tmux("display", "-p", "#{cursor_x} #{cursor_y} #{alternate_on}")

    def wait_for(self, *texts, seconds=60):
        """The first of the texts that shows."""
        try:
            return eventually(lambda: next(filter(self.screen("-J").__contains__, texts), None), seconds)
        except AssertionError:
            raise AssertionError(f"none of {texts} is on the screen:\n{self.screen()}") from None

    def wait_until_gone(self, text):
        eventually(lambda: text not in self.screen())

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def enter(self, line):
        self.press("-l", line)
        self.press("Enter")

    def start(self, *command, then="; echo ended $?"):
        """Through a function, so that the screen does not show the command's own words."""
        with open(f"{self._folder.name}/start", "w") as script:
            script.write(f"go() {{ {shlex.join(map(str, command))} {then}; }}")
        self.enter(f". {script.name}; clear; echo above; go")

    def paste(self, text):
        self.tmux("set-buffer", text)
        self.tmux("paste-buffer", "-p")

    def open_question(self):
        self.wait_for(NOTICE)
        self.press("C-]")
        self.wait_for(QUESTION)

    def answer(self, key):
        """The question, as it was shown."""
        self.open_question()
        if key == "p":
            self.wait_for("Permanently")
        shown = self.screen()
        self.press(key)
        self.wait_until_gone(QUESTION)
        return shown
