"""What `tilery bench` measures. docs/cli.md describes the method."""
