"""Grow the default library by the terms that the evidence pays for, without compiling any of the candidates."""
