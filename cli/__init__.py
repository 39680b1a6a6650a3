"""The `relax` command: parse, call the library, render."""
