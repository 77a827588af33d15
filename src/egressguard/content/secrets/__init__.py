"""The kinds of secret, and the search for them."""
