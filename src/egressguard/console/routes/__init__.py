"""The JSON API. Starlette runs plain methods in threads, so a slow disk or store holds up no other caller."""
