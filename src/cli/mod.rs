//! Arguments, output and exit status.
