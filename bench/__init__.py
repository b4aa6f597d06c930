"""The benchmarks. `bench/run` runs them, and docs/performance.md describes their results."""
