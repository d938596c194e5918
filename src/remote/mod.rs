//! Everything that is reached over the network.

pub mod metadata;
pub mod retry;
#[cfg(test)]
mod stand_in;
