//! Runs the binary as an operator would, beneath a scratch folder. It needs no root and no network.

mod apply;
mod install;
pub mod support;
mod validate;
