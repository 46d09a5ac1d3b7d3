"""What is on the disk: the facts that path rules need, and file access that obeys them."""
