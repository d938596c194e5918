//! Orders the stages of each command.

pub mod cluster;
pub mod init;
pub mod install;
pub mod network;
