"""What the strategies share when they run."""
