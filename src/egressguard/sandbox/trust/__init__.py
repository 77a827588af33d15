"""What makes a client use the proxy and trust its CA."""
