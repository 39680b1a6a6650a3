"""The keys of a structure: what they mean when read, and how they are written."""
