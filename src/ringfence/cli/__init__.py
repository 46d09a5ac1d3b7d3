"""The commands `ringfence`, `sema` and `zx`: arguments and printing."""
