//! This machine: its files, processes, disks and service manager.

mod command;
mod root;

pub use command::command;
pub use root::{OpenFolder, Root, split_path};
