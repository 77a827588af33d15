"""Reads what a call is about from its tool's name and its arguments."""
