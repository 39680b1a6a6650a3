"""The benchmarks of `relax search`. They keep their work in build/search, and go on from it."""
