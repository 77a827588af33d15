"""What outlives a process: keys, the CA and the stores."""
