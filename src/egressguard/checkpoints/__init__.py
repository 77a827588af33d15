"""Checkpoints of a project, so that a person can see what a run changed and take it back.

`store` keeps them, `take` makes one, `runs` says when each was made, and `compare` says how two differ. `plan` decides
what an undo takes back, and `restore` does it. The project is the agent's to write, so nothing in it is believed: git
sees its files only with our own repository and settings, and a file is written back by code that follows no link.
"""
