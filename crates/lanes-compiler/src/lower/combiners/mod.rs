//! The operations that apply a region to entries: a reducer, a comparator or a scatter's combiner.

mod combine;
mod extremes;
mod keys;
mod pooling;
mod ranking;
mod reductions;
mod sort;
mod updates;
