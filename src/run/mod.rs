//! Orders the stages of each command.

pub mod init;
