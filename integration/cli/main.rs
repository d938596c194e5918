//! Runs the binary as an operator would, beneath a scratch folder. It needs no root and no network.

mod apply;
mod credentials;
mod downloads;
mod faults;
mod install;
mod last_good;
mod messy_input;
mod patches;
mod plan;
mod report;
mod rotate;
mod secrets;
mod status;
pub mod support;
mod takeover;
mod text;
mod user_data;
mod validate;
mod watch;
