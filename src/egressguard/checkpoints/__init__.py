"""Checkpoints of a project, so that a person can see what a run changed and take it back.

`store` keeps them, `take` makes one, `runs` says when each was made, `compare` says how two differ, and `restore`
goes back to one. The project is the agent's to write, so nothing in it is believed: git runs with our own repository
and settings, and a file is written back by our own code, which follows no link.
"""
