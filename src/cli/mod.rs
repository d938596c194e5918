//! Arguments, output and exit status.

pub mod logging;
