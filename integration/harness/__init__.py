"""Real hosts for testing configure-helper. integration/README.md describes the interface."""
