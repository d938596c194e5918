//! Orders the stages of each command.
