"""Prompt injection and personal data in text."""
