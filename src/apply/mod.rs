//! Carries out plans on this machine.

pub mod addresses;
pub mod files;
pub mod firewall;
pub mod kernel;
pub mod observe;
pub mod services;
pub mod state;
pub mod storage;
pub mod users;

pub use state::State;
