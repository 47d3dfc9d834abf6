"""Benchmarks. Each module that defines `measure_metrics` contributes to build/bench.json."""
