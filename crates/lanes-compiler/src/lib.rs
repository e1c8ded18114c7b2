//! Compiles the StableHLO of one element to a lane program.
