//! Runs the binary as an operator would, beneath a scratch folder. It needs no root and no network.

mod apply;
pub mod support;
mod validate;
