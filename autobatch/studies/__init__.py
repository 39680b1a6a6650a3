"""Work in rounds of starts, such as a conformer search or a scan. Imports no torch."""
