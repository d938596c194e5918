//! This machine: its files, processes, disks and service manager.

mod command;
pub mod disks;
pub mod iptables;
pub mod kernel;
pub mod mounts;
pub mod network;
mod root;
pub mod tool;

pub use command::command;
pub use root::{OpenFolder, Root, split_path};
