"""The order of checks, holding and recording. Nothing here knows of sockets or of mitmproxy."""
