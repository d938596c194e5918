//! Carries out plans on this machine.

pub mod addresses;
pub mod files;
pub mod firewall;
pub mod kernel;
pub mod services;
pub mod files;
pub mod observe;
mod state;

pub use state::State;
