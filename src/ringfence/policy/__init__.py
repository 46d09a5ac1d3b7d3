"""What is allowed, as values. Nothing in this package does I/O."""
