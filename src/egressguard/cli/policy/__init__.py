"""The commands that write a policy, try it out or study it."""
