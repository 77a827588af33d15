"""The processes of a run: the command, its proxy, and the signals between them and the shell."""
