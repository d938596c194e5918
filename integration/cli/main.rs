//! Runs the binary as an operator would, beneath a scratch folder. It needs no root and no network.

mod apply;
mod credentials;
mod install;
mod messy_input;
mod patches;
mod plan;
mod secrets;
mod last_good;
mod report;
mod rotate;
mod status;
pub mod support;
mod text;
mod validate;
mod watch;
