"""Configurations: where a molecule has them, and which stereoisomers it stands for."""
