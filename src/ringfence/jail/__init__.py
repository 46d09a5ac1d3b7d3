"""Back ends that make the kernel enforce a policy on a command."""
