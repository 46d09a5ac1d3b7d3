"""The gate and the resolver through which a confined command reaches allowed hosts."""
