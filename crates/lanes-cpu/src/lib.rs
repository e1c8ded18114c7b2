//! Runs a lane program on slices.
