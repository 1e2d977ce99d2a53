"""Times hone's built libraries beside their peers. docs/benchmarks.md gives the method."""
