//! Everything that is reached over the network.
