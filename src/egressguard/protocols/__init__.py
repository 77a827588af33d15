"""What a protocol's bytes mean: bytes in, calls out, and no I/O."""
