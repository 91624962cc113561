"""The neural variant: a gated network for what the library lacks."""
