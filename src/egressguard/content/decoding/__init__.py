"""The wrappings that content comes in."""
