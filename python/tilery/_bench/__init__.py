"""What `tilery bench` measures. docs/bench.md describes the method."""
