"""Bytes on sockets, as streams. Every use of mitmproxy's and OpenSSL's private names is in this folder."""
