"""What every other package shares: decisions, findings, errors and the built-in rules."""

VERSION = "0.2.0"
