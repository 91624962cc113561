"""Terms in fields and their derivatives."""
